"""Repairs that are tried on a user's model one at a time, measured, and undone."""

import functools
from dataclasses import dataclass, replace
from typing import Literal, cast

from msgspec import Struct, structs

from critlab.config.rates import rate_for_depth
from critlab.diagnose.verdict import judge
from critlab.errors import InputError
from critlab.formatting import counted, listed, number
from critlab.models.layers import Layers, layers_of, parameters_of
from critlab.models.model import OwnModel, on_a_batch_it_takes
from critlab.models.rescaling import RescalableModel
from critlab.repair.drawing import Change
from critlab.repair.inspection import oddity
from critlab.repair.restart import Restart, Strength
from critlab.repair.roles import Roles
from critlab.repair.scaling import Tuning, is_critical_past_input_stage, start_critically
from critlab.session.records import Repair, RepairKind, Session, Snapshot, Verdict

Method = Literal["auto", "scale", "isometric"]

_HIGHEST_RATE = 3e-3  # which only the smallest networks get
_LOUD, _DROWNING = 30, 5  # mean squares, over the input's
_SAID: dict[Change, str] = {
    "redrawn": "drew the zero, equal or one-sided weights of {} anew",
    "isometric": "gave {} an isometric start",
    "scaled": "rescaled {}",
    "columns": "made up for the units of the inputs' columns in {}",
    "biases": "cleared the biases of {}",
    "branches": "made the residual branches small at {}",
    "attention": "set the size of the attention logits in {}",
    "gates": "set the gates of {} to let the signal pass",
}


class NothingToTune(InputError):
    """A method was asked for, and cannot be applied."""


class Outcome(Struct):
    """What all the replicas of a model are told."""

    repair: Repair
    notes: list[str] = []
    scales: list[float] = []


@dataclass
class Attempt:
    snapshot: Snapshot
    session: Session
    outcome: Outcome
    oddity: str | None = None  # that is within the limits of every finding

    @functools.cached_property
    def verdict(self) -> Verdict:
        session = structs.replace(self.session, repair=self.outcome.repair)
        return judge(session, self.snapshot)


class Attempts:
    """Each starts from the weights that the user gave."""

    def __init__(self, model: OwnModel) -> None:
        self._model = model
        snapshot, session = model.snapshot()
        self.layers: Layers = layers_of(model.adapter, model.original)
        outcome = Outcome(Repair(kind="none"))
        self.as_given = Attempt(snapshot, session, outcome, self._oddity(snapshot, session))

    @functools.cached_property
    def roles(self) -> Roles:
        return Roles(self.layers)

    def keep_originals(self) -> None:
        for each in parameters_of(self.layers):
            each.keep_original()

    def undo(self) -> None:
        for each in parameters_of(self.layers):
            each.restore()

    def asked_for(self, method: Literal["scale", "isometric"]) -> Attempt:
        if method == "scale":
            return self.scale()
        if any(finding.code == "equal_inputs" for finding in self.as_given.verdict.findings):
            raise NothingToTune(
                "The inputs do not differ, and scales are set by them: pass real data."
            )
        attempt = self.restart("isometric")
        if not attempt.outcome.repair.changed:
            raise NothingToTune(
                "There is nothing to tune: the model's weights are frozen or computed from others."
                " Tune it before adding spectral normalisation."
            )
        return attempt

    def run(self, kind: RepairKind) -> Attempt:
        return self.scale() if kind == "scale" else self.restart(cast(Strength, kind))

    def restart(self, strength: Strength) -> Attempt:
        self.undo()
        restart = Restart(self.layers, self.roles, strength, self._model.choices.seed)
        restart.run()
        done = [
            said.format(_which(list(names)))
            for change, said in _SAID.items()
            if (names := restart.changes.get(change))
        ]
        return self._result(
            strength, [f"Tuning {'; '.join(done)}."], [], "columns" in restart.changes
        )

    def scale(self) -> Attempt:
        def tuned() -> Tuning:
            self.undo()
            subject = RescalableModel(self._model.adapter, self._model.choices)
            if is_critical_past_input_stage(subject, seed):
                note = "Nothing was changed: past its first layer, the model is critical."
                return Tuning([1.0] * len(subject.outline.layers), [note])
            scales, notes = start_critically(subject, seed)
            for layer in subject.rescalable:
                subject.rescale(layer, scales[layer])
            note = f"Weights were scaled by {listed([f'{scale:.3g}' for scale in scales])}."
            return Tuning(scales, [note, *notes])

        seed = self._model.choices.seed
        self.keep_originals()
        scales, notes = on_a_batch_it_takes(tuned)
        for each in parameters_of(self.layers):
            each.pull()
        return self._result("scale", notes, scales)

    def _result(
        self, kind: RepairKind, notes: list[str], scales: list[float], evens_out: bool = False
    ) -> Attempt:
        changed = [each.name for each in parameters_of(self.layers) if each.has_changed]
        if not changed:
            return replace(self.as_given, outcome=Outcome(Repair(kind="none"), notes, scales))
        rate = rate_for_depth("adam", self.roles.fan_ins(), _HIGHEST_RATE)
        advice = f"With Adam, start from a learning rate of about {number(rate, 1)}."
        repair = Repair(kind=kind, changed=changed, suggested_lr=rate, evens_out_inputs=evens_out)
        outcome = Outcome(repair, [notes[0], advice, *notes[1:]], scales)
        snapshot, session = self._model.snapshot()
        still_odd = self.as_given.oddity and self._oddity(snapshot, session)
        return Attempt(snapshot, session, outcome, still_odd)

    def _oddity(self, snapshot: Snapshot, session: Session) -> str | None:
        if found := oddity(self.layers.layers):
            return found
        given, output = snapshot.q_input or 0, snapshot.q_output or 0
        if session.structure.has_global_skip and output > _DROWNING * max(1, given):
            return "what the layers add to the input is far larger than the input"
        # A large output alone may be meant, to suit the targets.
        if min(output, max(filter(None, snapshot.q), default=0)) > _LOUD * max(1, given):
            return f"the signal grows on its way, to a mean square of {number(output, 2)}"
        return None


def _which(names: list[str]) -> str:
    names = [name or "the model" for name in names]
    return listed(names) if len(names) <= 4 else f"{counted(len(names), 'layer')} ({listed(names)})"
