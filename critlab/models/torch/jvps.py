"""Jvps for the operations where the double-vjp trick is wasteful.

For a convolution, PyTorch also works out a weight gradient that nobody asked for. For a norm it
takes a dozen steps, although normalising has a symmetric Jacobian, so that its vjp kernel gives
the jvp too.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

Jvp = Callable[[Tensor], Tensor]

_ONLY_THE_INPUT = [True, False, False]


def _convolution_jvp(node: Any) -> Jvp:
    saved = ("weight", "stride", "padding", "dilation", "transposed", "output_padding", "groups")
    weight, *settings = (getattr(node, f"_saved_{name}") for name in saved)
    return lambda tangent: torch.convolution(tangent, weight, None, *settings)


def _layer_norm_jvp(node: Any) -> Jvp:
    at = (node._saved_input, node._saved_normalized_shape, node._saved_result1, node._saved_result2)
    gamma = node._saved_weight

    def jvp(tangent: Tensor) -> Tensor:
        vjp = torch.ops.aten.native_layer_norm_backward
        product: Tensor = vjp(tangent, *at, None, None, _ONLY_THE_INPUT)[0]
        return product if gamma is None else product.mul_(gamma)

    return jvp


def _batch_norm_jvp(node: Any) -> Jvp:
    """Its gamma is one number for all values that are normalised together, so symmetry survives."""
    saved = ("input", "weight", "running_mean", "running_var", "result1", "result2")
    at = [getattr(node, f"_saved_{name}") for name in (*saved, "training", "eps")]
    vjp = torch.ops.aten.native_batch_norm_backward
    return lambda tangent: vjp(tangent, *at, _ONLY_THE_INPUT)[0]


_JVPS = {
    "ConvolutionBackward0": _convolution_jvp,
    "NativeLayerNormBackward0": _layer_norm_jvp,
    "NativeBatchNormBackward0": _batch_norm_jvp,
}


@contextlib.contextmanager
def quick_jvps(outputs: Iterable[Any]) -> Iterator[None]:
    """A vjp from these nodes that is recorded inside gets these jvps as its backward pass."""
    with contextlib.ExitStack() as stack:
        for node in _nodes_behind(outputs):
            if make_jvp := _JVPS.get(node.name()):
                hook = functools.partial(_replace_backward, make_jvp(node))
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


def _replace_backward(jvp: Jvp, transposed: Any, cotangents: Any) -> Any:
    if transposed[0] is None or cotangents[0] is None:
        return None
    return _Transposed.apply(cotangents[0], transposed[0].detach(), jvp), *transposed[1:]  # type: ignore[no-untyped-call]


class _Transposed(torch.autograd.Function):
    """The result of a vjp, with `jvp` as its backward pass."""

    @staticmethod
    def forward(context: Any, cotangent: Tensor, transposed: Tensor, jvp: Jvp) -> Tensor:
        context.jvp = jvp
        return transposed.detach()

    @staticmethod
    def backward(context: Any, tangent: Tensor) -> tuple[Tensor, None, None]:
        return context.jvp(tangent), None, None
