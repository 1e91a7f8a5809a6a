"""What a model multiplies a layer's output by, read from its dataflow."""

import math
from collections.abc import Callable, Mapping, Sequence

from critlab.models.tracing.dataflow import Step
from critlab.models.tracing.structure import is_product

PRODUCTS = {"mul", "rmul", "imul", "multiply"}
_SCALINGS = PRODUCTS | {"div", "truediv", "itruediv", "divide", "truedivide", "baddbmm"}
_POWERS = {"square", "pow", "dot"}

Mixes = Callable[[int], bool]  # whether a step is inside a layer with weights


def multiplies_signals(step: Step) -> bool:
    has_two = len(step.sources) > 1 and step.kind in PRODUCTS
    return has_two or step.kind in _POWERS or (is_product(step) and step.weights is None)


def next_factor(
    steps: Sequence[Step], users: Mapping[int, list[int]], mixes: Mixes, index: int
) -> float:
    """Of the numbers that a step is multiplied by before anything else is done to it."""
    factor = 1.0
    while len(users[index]) == 1 and not mixes(index := users[index][0]):
        if steps[index].kind and steps[index].factor is None:
            break
        factor *= steps[index].factor or 1
    return factor


def logit_factor(steps: Sequence[Step], mixes: Mixes, softmax: int) -> float:
    """Over attention's usual 1/√width, which T5 leaves out. It is 1 where it cannot be read."""
    factor, widths, front, seen = 1.0, [], [softmax], set[int]()
    while front:
        if (index := front.pop()) in seen or mixes(index):
            continue
        seen.add(index)
        step = steps[index]
        is_whole = "attention" in step.kind
        is_unknown = (is_whole or step.kind in _SCALINGS) and step.factor is None
        if is_unknown or step.normalises or "einsum" in step.kind:
            return 1.0
        if is_whole or is_product(step):
            widths.append(steps[step.sources[0]].shape[-1])
        factor *= step.factor or 1
        front += step.sources
    return factor * math.sqrt(widths[0]) if len(widths) == 1 else 1.0
