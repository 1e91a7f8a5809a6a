"""The input of each softmax, also of one inside PyTorch's own attention functions."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class LatestSoftmax(TorchDispatchMode):
    logits: Tensor | None = None  # with the axis that was normalised last

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would import its compiler, which takes seconds

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func.__name__.startswith(("_softmax.", "_safe_softmax.")):
            self.logits = args[0].detach().movedim(args[1], -1)
        return func(*args, **(kwargs or {}))
