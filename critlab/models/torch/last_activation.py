"""Runs a model without its last activation, be that a module or a function."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from critlab.activations import BOUNDS, RECTIFIERS

_NAMES = {*RECTIFIERS, *BOUNDS, "softmax", "log_softmax", "hardtanh"}


class LastActivation(TorchFunctionMode):
    """Counts the activations of a pass, and leaves out the one with the number `skipped`."""

    def __init__(self, skipped: int | None = None) -> None:
        super().__init__()
        self.count, self._skipped = 0, skipped

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "").rstrip("_") in _NAMES and args:
            self.count += 1
            if self.count == self._skipped and isinstance(args[0], Tensor):
                return args[0]
        return func(*args, **(kwargs or {}))
