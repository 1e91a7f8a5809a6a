"""The TensorFlow operations between the steps of a dataflow, and those that cut its gradient."""

import re
from collections.abc import Iterable, Iterator

import tensorflow as tf

from critlab.models.tracing.dataflow import DETACHES, ROUNDS, Dataflow, Tensor

_MIXES = re.compile(r"matmul|conv|einsum")


def sources_of(flow: Dataflow, tensor: Tensor) -> list[Tensor]:
    """The recorded tensors that `tensor` is computed from, other than through their shapes."""
    return [each for each in _behind(flow, tensor) if flow.step_of(each) is not None]


def record_cuts(flow: Dataflow, tensor: Tensor, weights: tuple[Tensor, ...] | None = None) -> None:
    """If the signal is detached or rounded on its way to `tensor`, make each operation a step.

    Only then can a cut be told from a straight-through estimator, or from a statistic held fixed.
    """
    if flow.step_of(tensor) is not None:
        return
    moving: dict[int, Tensor] = {}
    for each in sorted([*_behind(flow, tensor), tensor], key=lambda each: each.op._id):
        if flow.step_of(each) is not None or any(id(source) in moving for source in _inputs(each)):
            moving[id(each)] = each
    fresh = [each for each in moving.values() if flow.step_of(each) is None]
    if not any(_kind(each) in DETACHES + ROUNDS for each in fresh):
        return
    mixing = [
        each
        for each in fresh
        if _MIXES.search(_kind(each)) and any(id(other) not in moving for other in _inputs(each))
    ]
    weighted = set(map(id, mixing or [tensor]))
    for each in fresh:
        if each is tensor or (each.dtype.is_floating and _kind(each) != "identity"):
            own = weights if id(each) in weighted else None
            flow.operation(_kind(each), sources_of(flow, each), [each], own)


def bridge(cuts: Iterable[Tensor]) -> None:
    """Give the operations that made these a derivative of 1, as rounding has on average."""
    for tensor in cuts:
        tensor.op._set_attr("_gradient_op_type", tf.compat.v1.AttrValue(s=b"Identity"))


def _behind(flow: Dataflow, tensor: Tensor) -> Iterator[Tensor]:
    """As far back as the nearest steps."""
    seen, todo = set(), [tensor]
    while todo:
        for source in _inputs(todo.pop()):
            if id(source) not in seen:
                seen.add(id(source))
                yield source
                if flow.step_of(source) is None:
                    todo.append(source)


def _inputs(tensor: Tensor) -> list[Tensor]:
    inputs = list(tensor.op.inputs)
    # A custom gradient passes its result and its arguments on together, and sees only the latter.
    if _kind(tensor) == "identityn" and "_gradient_op_type" in tensor.op.node_def.attr:
        del inputs[tensor.value_index]
    return [each for each in inputs if not (each.dtype.is_integer or each.dtype.is_bool)]


def _kind(tensor: Tensor) -> str:
    return str(tensor.op.type.lower())
