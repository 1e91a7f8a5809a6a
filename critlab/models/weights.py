"""The sizes of a traced model's weights, of their gradients and of their updates, by layer."""

import math
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, Protocol, runtime_checkable

from critlab.measure.subject import SAMPLED_WEIGHTS, Observer
from critlab.models.interface import Array, Arrays
from critlab.models.tracing.plan import Plan
from critlab.session.records import Values, recorded_list


@runtime_checkable
class HasWeights(Protocol):
    """An adapter that can reach its model's weights. Only outside `held`, once it has a plan."""

    @property
    def plan(self) -> Plan: ...

    @property
    def arrays(self) -> Arrays: ...

    def rescaler(self, weight: Any) -> Callable[[float], object]:
        """Sets `weight` to a multiple of what it is now."""

    def values_of(self, weight: Any) -> Array:
        """Flat and in float32. It may share the weight's memory."""

    def gradient_of(self, weight: Any) -> Array | None:
        """As the training loop left it, if it did."""


def count_frozen(plan: Plan, trains: Callable[[Any], bool]) -> int:
    frozen = takewhile(lambda own: own and not any(map(trains, own)), plan.matrices[:-1])
    return len(list(frozen))


def show_weights(
    observer: Observer, plan: Plan, arrays: Arrays, values_of: Callable[[Any], Array]
) -> None:
    for layer, (matrices, gammas) in enumerate(zip(plan.matrices, plan.gammas, strict=True)):
        for index, weight in enumerate((*matrices, *gammas)):
            values = values_of(weight)
            sample = arrays.fetch(values[:SAMPLED_WEIGHTS]) if index < len(matrices) else None
            observer.weight(layer, math.sqrt(arrays.mean_square(values[None])[0]), sample)


def copied_weights(model: HasWeights) -> list[list[Array]]:
    return [[model.values_of(weight) * 1 for weight in own] for own in model.plan.matrices[:-1]]


def gradient_norms(model: HasWeights) -> Values:
    gradients = (map(model.gradient_of, own) for own in model.plan.matrices[:-1])
    return recorded_list(
        _norm(model, (each for each in own if each is not None)) for own in gradients
    )


def relative_updates(model: HasWeights, before: list[list[Array]], steps: int) -> Values:
    """‖ΔW‖ / ‖W‖ for one step, given the weights so many steps ago."""
    updates = []
    for weights, earlier in zip(model.plan.matrices, before, strict=False):
        changes = (model.values_of(now) - then for now, then in zip(weights, earlier, strict=True))
        change, size = _norm(model, changes), _norm(model, earlier)
        updates.append(change / size / steps if size and change is not None else None)
    return recorded_list(updates)


def _norm(model: HasWeights, parts: Iterable[Array]) -> float | None:
    squares = [model.arrays.dots(part[None], part[None])[0] for part in parts]
    return math.sqrt(sum(squares)) if squares else None
