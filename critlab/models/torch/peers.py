"""The processes of a PyTorch job: messages from the first, and keeping a probe from the others."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import distributed
from torch.utils._python_dispatch import TorchDispatchMode


def has_peers() -> bool:
    is_up = distributed.is_available() and distributed.is_initialized()
    return is_up and distributed.get_world_size() > 1


class Peers:
    """Every rank must make one. They talk between hosts, so that none waits for its GPU."""

    def __init__(self) -> None:
        self._group = distributed.new_group(backend="gloo")
        self.leads = distributed.get_rank() == 0

    def share(self, message: object = None) -> Any:
        """Every rank gets the first one's message. None is the cheapest to send."""
        has_one = torch.tensor([message is not None], dtype=torch.uint8, device="cpu")
        distributed.broadcast(has_one, 0, self._group)
        box = [message if self.leads else None]
        if has_one:
            distributed.broadcast_object_list(box, 0, self._group, torch.device("cpu"))
        return box[0]


def refusing_collectives() -> contextlib.AbstractContextManager[Any]:
    """In a pass that one rank makes alone, a collective would wait for ever."""
    return _NoCollectives() if has_peers() else contextlib.nullcontext()  # type: ignore[no-untyped-call]


class _NoCollectives(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if "c10d" in getattr(func, "namespace", ""):
            raise RuntimeError(f"it calls {func}, which would wait for the other ranks")
        return func(*args, **(kwargs or {}))
