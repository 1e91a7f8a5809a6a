"""PyTorch's ways to stop a gradient, and running them so that the derivative goes on."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from critlab.models.tracing.dataflow import DETACHES, ROUNDS
from critlab.session.records import CutKind


def in_custom_function() -> bool:
    """Gradients are off in a torch.autograd.Function's forward, but it has its own backward."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def cut_by(kind: str) -> CutKind | None:
    """What an operation that runs now does to the gradient, where its name does not say."""
    if in_custom_function():
        return "straight_through" if kind in (*ROUNDS, "sign") else None
    if not torch.is_grad_enabled():
        return "no_grad"
    return "straight_through" if "fake_quant" in kind else None


@contextlib.contextmanager
def with_gradients() -> Iterator[None]:
    with torch.inference_mode(False), torch.enable_grad():
        yield


def bridging(func: Callable[..., Any], kind: str, args: Any, kwargs: Any) -> Any:
    """The same values, with a derivative. That of rounding is 1, as it is on average."""
    with with_gradients():
        if kind not in DETACHES + ROUNDS:
            return func(*args, **kwargs)
        signal = args[0]
        is_in_place = func.__name__.endswith("_") and not func.__name__.startswith("_")
        if kind in DETACHES:
            return signal if is_in_place else signal.view_as(signal)
        value = func(signal.detach(), *args[1:], **kwargs)
        return signal if is_in_place else standing_for(value, signal)


def standing_for(value: Tensor, signal: Tensor) -> Tensor:
    """`value`, with the derivative of `signal`."""
    with with_gradients():
        return value.detach() + (signal - signal.detach())
