"""A critical start for a user's PyTorch or Keras model."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from critlab.errors import InputError
from critlab.models.interface import Adapter
from critlab.models.model import OwnModel, blaming_the_model
from critlab.models.names import listed
from critlab.models.subject import ModelSubject
from critlab.models.tracing.plan import Plan
from critlab.repair.scaling import Trial, tune_layers
from critlab.session.records import Session, Snapshot

_INPUTS, _PAIRS, _MOST_PROBES = 128, 512, 16

Rescaler = Callable[[float], object]


@runtime_checkable
class _Rescalable(Protocol):
    def rescaler(self, weight: Any) -> Rescaler:
        """Sets `weight` to a multiple of what it is now. Only outside `held`."""

    @property
    def plan(self) -> Plan: ...


def tune_model(model: OwnModel) -> tuple[Snapshot, Session]:
    """The tuned model's snapshot, and its session with the scales."""
    adapter = model.adapter
    with blaming_the_model(), adapter.held():
        if not isinstance(adapter, _Rescalable):
            raise InputError(
                "critlab cannot reach the weights inside functions: scale them yourself."
            )
        outline, weights = model.outline(), _weights_by_layer(adapter.plan)
        subject = ModelSubject(adapter, model.choices.probes, model.choices.seed)
    names = [layer.name for layer in outline.layers]
    if not weights:
        raise InputError(
            f"There is nothing to tune: the weights of {listed(names)} are computed from others, or"
            " there are none. Tune the model before adding weight or spectral normalisation."
        )
    rescalers = {index: list(map(adapter.rescaler, own)) for index, own in weights.items()}
    trials = _Trials(adapter, subject, rescalers)
    try:
        with blaming_the_model():
            tuned = [names[index] for index in rescalers]
            tuning = tune_layers(trials, tuned, outline.normalised, trials.input_q())
        snapshot, session = model.snapshot()
    except BaseException:
        for position in range(len(rescalers)):
            trials.keep(position, 1.0)
        raise

    scales = dict(zip(rescalers, tuning.scales, strict=True))
    session.scales = [float(f"{scales.get(index, 1):.5g}") for index in range(len(names))]
    session.notes += [f"Weights were scaled by {listed([f'{s:.3g}' for s in session.scales])}."]
    if fixed := [name for name in names if name not in tuned]:
        session.notes.append(f"Not tuned, having no stored weights of their own: {listed(fixed)}.")
    session.notes += tuning.notes
    return snapshot, session


def _weights_by_layer(plan: Plan) -> dict[int, list[Any]]:
    """Of an operation's weights, the last acts last. Tied weights belong to their first layer."""
    seen: set[int] = set()
    by_layer = {}
    for index, operations in enumerate(plan.weights):
        own = {id(w): w for weights in operations for w in weights[-1:] if id(w) not in seen}
        seen.update(own)
        if own:
            by_layer[index] = list(own.values())
    return by_layer


class _Trials:
    """The layers that have weights to scale, as a `Tunable`."""

    def __init__(
        self, adapter: Adapter, subject: ModelSubject, rescalers: dict[int, list[Rescaler]]
    ) -> None:
        self._adapter, self._subject, self._layers = adapter, subject, list(rescalers.items())
        self._inputs = range(min(_INPUTS, subject.budget.count))

    def input_q(self) -> float:
        self.trial(0, 1.0)
        return float(self._subject.input_q[self._inputs].mean())

    def trial(self, layer: int, scale: float) -> Trial:
        self.keep(layer, scale)
        probes = min(_MOST_PROBES, _PAIRS // len(self._inputs))
        with self._adapter.held(), np.errstate(all="ignore"):
            gains, q = self._subject.gains(self._inputs, probes)
        index, _ = self._layers[layer]
        return Trial(float(gains[index]), float(q[index]))

    def keep(self, layer: int, scale: float) -> None:
        for rescale in self._layers[layer][1]:
            rescale(scale)
