"""A user's PyTorch or Keras model as a `Rescalable` subject."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from critlab.errors import InputError
from critlab.formatting import listed
from critlab.measure.rademacher import Rademacher
from critlab.measure.subject import Trial, chunks
from critlab.models.interface import Adapter, Choices
from critlab.models.subject import ModelSubject
from critlab.models.tracing.plan import Plan
from critlab.models.weights import HasWeights


class RescalableModel(ModelSubject):
    """Made and used outside `adapter.held()`, since it changes the real weights."""

    def __init__(self, adapter: Adapter, choices: Choices) -> None:
        with adapter.held():
            assert isinstance(adapter, HasWeights)
            super().__init__(adapter, choices)
            weights = _weights_by_layer(adapter.plan)
            self.compound = [index for index in weights if len(adapter.plan.matrices[index]) > 2]
        if not weights:
            names = listed([layer.name for layer in self.outline.layers])
            raise InputError(
                f"There is nothing to tune: the weights of {names} are frozen or computed from"
                " others, or there are none. Tune the model before pruning it, or"
                " adding weight or spectral normalisation."
            )
        self._rescalers = {index: [*map(adapter.rescaler, own)] for index, own in weights.items()}
        self.rescalable = list(weights)
        self.stages = [range(len(self.outline.layers))]

    def q_input(self, inputs: range) -> float:
        with self._adapter.held():
            return float(
                np.hstack([self.linearize(part).q_input for part in self._parts(inputs)]).mean()
            )

    def rescale(self, layer: int, scale: float) -> None:
        self._latest = None
        for rescale in self._rescalers[layer]:
            rescale(scale)

    def trial(self, stage: range, probes: Rademacher) -> list[Trial]:
        with self._adapter.held():
            parts = self._parts(probes.inputs)
            found = [self.linearize(part).gains(probes.restarted(part)) for part in parts]
        return [Trial(*each) for each in np.concatenate(found, axis=2).mean(axis=2).T.tolist()]

    def _parts(self, inputs: range) -> Iterator[range]:
        return chunks(inputs, self.budget.chunk_size(1, gram=False))


def _weights_by_layer(plan: Plan) -> dict[int, list[Any]]:
    """Of an operation's weights, the last acts last. Tied weights belong to their first layer."""
    seen: set[int] = set()
    by_layer = {}
    for index, operations in enumerate(plan.weights):
        last = (weights[-1] for weights in operations if weights and _trains(weights[-1]))
        own = {id(weight): weight for weight in last if id(weight) not in seen}
        seen.update(own)
        if own:
            by_layer[index] = list(own.values())
    return by_layer


def _trains(weight: Any) -> bool:
    return bool(weight.trainable if hasattr(weight, "trainable") else weight.requires_grad)
