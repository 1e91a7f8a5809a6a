"""Pushes for the operations where PyTorch's own are wasteful.

A push is the backward pass of a pull. For a convolution, PyTorch also works out a weight gradient
that nobody asked for. For a norm it takes a dozen steps, although normalising has a symmetric
Jacobian, so that the one kernel that pulls can push too.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

Push = Callable[[Tensor], Tensor]

_ONLY_THE_INPUT = [True, False, False]


def _convolution_push(node: Any) -> Push:
    saved = ("weight", "stride", "padding", "dilation", "transposed", "output_padding", "groups")
    weight, *settings = (getattr(node, f"_saved_{name}") for name in saved)
    return lambda tangent: torch.convolution(tangent, weight, None, *settings)


def _layer_norm_push(node: Any) -> Push:
    at = (node._saved_input, node._saved_normalized_shape, node._saved_result1, node._saved_result2)
    gain = node._saved_weight

    def push(tangent: Tensor) -> Tensor:
        pull = torch.ops.aten.native_layer_norm_backward
        response: Tensor = pull(tangent, *at, None, None, _ONLY_THE_INPUT)[0]
        return response if gain is None else response.mul_(gain)

    return push


def _batch_norm_push(node: Any) -> Push:
    """Its gain is one number for all values that are normalised together, so symmetry survives."""
    saved = ("input", "weight", "running_mean", "running_var", "result1", "result2")
    at = [getattr(node, f"_saved_{name}") for name in (*saved, "training", "eps")]
    pull = torch.ops.aten.native_batch_norm_backward
    return lambda tangent: pull(tangent, *at, _ONLY_THE_INPUT)[0]


_PUSHES = {
    "ConvolutionBackward0": _convolution_push,
    "NativeLayerNormBackward0": _layer_norm_push,
    "NativeBatchNormBackward0": _batch_norm_push,
}


@contextlib.contextmanager
def quick_pushes(outputs: Iterable[Any]) -> Iterator[None]:
    """A pull from these nodes that is recorded inside gets these pushes as its backward pass."""
    with contextlib.ExitStack() as stack:
        for node in _nodes_behind(outputs):
            if make_push := _PUSHES.get(node.name()):
                hook = functools.partial(_replace_backward, make_push(node))
                stack.enter_context(node.register_hook(hook))
        yield


def _nodes_behind(outputs: Iterable[Any]) -> set[Any]:
    seen, todo = set(), list(outputs)
    while todo:
        node = todo.pop()
        if node is not None and node not in seen:
            seen.add(node)
            todo += [earlier for earlier, _ in node.next_functions]
    return seen


def _replace_backward(push: Push, pulled: Any, cotangents: Any) -> Any:
    if pulled[0] is None or cotangents[0] is None:
        return None
    return _Pulled.apply(cotangents[0], pulled[0].detach(), push), *pulled[1:]  # type: ignore[no-untyped-call]


class _Pulled(torch.autograd.Function):
    """What a cotangent was pulled to, with `push` as its backward pass."""

    @staticmethod
    def forward(context: Any, cotangent: Tensor, pulled: Tensor, push: Push) -> Tensor:
        context.push = push
        return pulled.detach()

    @staticmethod
    def backward(context: Any, tangent: Tensor) -> tuple[Tensor, None, None]:
        return context.push(tangent), None, None
