"""The sizes of a traced model's weights, of their gradients and of their updates, by layer."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import takewhile
from typing import Any, Protocol, runtime_checkable

from critlab.measure.subject import SAMPLED_WEIGHTS, Observer
from critlab.models.interface import Array, Arrays
from critlab.models.tracing.plan import Plan
from critlab.session.measures import last_known
from critlab.session.records import Values, recorded_list


@runtime_checkable
class HasWeights(Protocol):
    """An adapter that can reach its model's weights. Only outside `held`, once it has a plan."""

    @property
    def plan(self) -> Plan: ...

    @property
    def arrays(self) -> Arrays: ...

    @property
    def parameters(self) -> int:
        """How many numbers it has to learn, frozen ones included."""

    def rescaler(self, weight: Any) -> Callable[[float], object]:
        """Sets `weight` to a multiple of what it is now."""

    def values_of(self, weight: Any) -> Array:
        """Flat and in float32. It may share the weight's memory."""

    def gradient_of(self, weight: Any) -> Array | None:
        """As the training loop left it, if it did."""

    def before_each_update(self, call: Callable[[Any], None]) -> Callable[[], None]:
        """Have each optimiser `call` with itself, gradients in place. Returns what ends that."""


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


def last_broken_gradient(model: HasWeights) -> int | None:
    """A NaN spreads backwards, so it began in this layer. The head comes after the last."""
    for layer, own in reversed(list(enumerate(model.plan.matrices))):
        gradients = [each for each in map(model.gradient_of, own) if each is not None]
        if not all(math.isfinite(model.arrays.mean_square(each[None])[0]) for each in gradients):
            return layer
    return None


class StepMeter:
    """Measures the steps from now until it is closed. If `light`, only a sample of the update."""

    def __init__(self, model: HasWeights, step: int, light: bool) -> None:
        self._model, self._step, self._layers = model, step, model.plan.matrices[:-1]
        self.light = light
        self._before = [[self._values(weight) * 1 for weight in own] for own in self._layers]
        self._gradients: Values = []
        # Many loops clear the gradients before they report the step.
        self.close: Callable[[], None] = lambda: None
        if not light:
            self.close = model.before_each_update(self._read_gradients)

    def _values(self, weight: Any) -> Array:
        values = self._model.values_of(weight)
        # An odd stride, so that it does not keep to one column.
        return values[:: int(values.shape[0]) // SAMPLED_WEIGHTS | 1] if self.light else values

    def read(self, step: int) -> dict[str, Values]:
        """‖∂L/∂W‖ in the latest step, and ‖ΔW‖ / ‖W‖ for one step."""
        if not self._gradients and not self.light:
            self._read_gradients()
        updates = []
        for weights, before in zip(self._layers, self._before, strict=True):
            pairs = zip(map(self._values, weights), before, strict=True)
            change, size = self._norm(now - then for now, then in pairs), self._norm(before)
            updates.append((change or 0) / size / max(1, step - self._step) if size else None)
        found = {"gradient": self._gradients, "update": recorded_list(updates)}
        return {key: values for key, values in found.items() if last_known(values) is not None}

    def _read_gradients(self, optimizer: object = None) -> None:
        with suppress(Exception):  # this runs inside the user's optimiser, which must go on
            gradients = (map(self._model.gradient_of, own) for own in self._layers)
            norms = [self._norm(each for each in own if each is not None) for own in gradients]
            if last_known(norms) is not None:  # or it was another model's optimiser
                self._gradients = recorded_list(norms)

    def _norm(self, parts: Iterable[Array]) -> float | None:
        squares = [self._model.arrays.dots(part[None], part[None])[0] for part in parts]
        return math.sqrt(sum(squares)) if squares else None
