"""The check of a user's PyTorch or Keras model."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from critlab.diagnose.check.forecast import RunLength
from critlab.diagnose.remedies import AFRESH, TUNE, Remedy
from critlab.errors import InputError
from critlab.measure.rehearsal import Rehearsal
from critlab.models import framework_of
from critlab.models.batches import Batch, Batches, cut_into_batches, is_whole, telling_targets
from critlab.models.inputs import arrays_in
from critlab.models.layers import layers_of
from critlab.models.model import OwnModel, make_choices
from critlab.repair.attempts import Method, NothingToTune
from critlab.repair.inspection import sign_of_training
from critlab.repair.user_model import tune_model
from critlab.runs.check.driver import Checker, Listener, Restart
from critlab.runs.check.search import LONGEST, STEPS, trial_steps
from critlab.session.live import Progress
from critlab.session.records import Session

SHORTEST_RUN = 400  # steps: what is forecast unless an epoch is longer
# The trials have the last word, so a rough reading serves. A repair is fitted to its inputs.
FOR_READING = {"training": True, "probes": 2, "probe_inputs": 32}
FOR_TUNING = {"training": True, "probes": 4, "probe_inputs": 64}
_BATCH_SIZES = {"torch": 64, "keras": 32}  # the latter is `fit`'s
_TUNING = Remedy("Give it a better start.", TUNE)


class Training(NamedTuple):
    """How the user will train. `critlab.check` explains each."""

    loss: Any
    optimizer: Any
    scheduler: Any
    batch_size: int | None
    total_steps: int | None
    max_grad_norm: float | None = None


class ModelRehearsal(Rehearsal, Protocol):
    def inputs_of(self, batch: Batch) -> Any: ...

    def restarted(self, change: Callable[[Any], object]) -> "ModelRehearsal | None": ...


def check_model(
    model: Any,
    data: Any,
    training: Training,
    steps: int | None,
    options: dict[str, Any],
    listener: Listener | None,
) -> Session:
    choices, tuning = (make_choices(**each | options) for each in (FOR_READING, FOR_TUNING))
    framework = framework_of(model)
    if framework is None:
        raise InputError(
            f"`check` trains a copy of a PyTorch module or a Keras 3 model, not of a"
            f" {type(model).__name__}. For a list of functions, use `probe`."
        )
    draw = functools.partial(_batches, framework, data, training.batch_size, choices.seed)
    batches = draw(steps or STEPS)
    if steps is None:
        steps = trial_steps(telling_targets(batches.drawn))
        if steps > STEPS:
            batches = draw(steps)
    rehearsal, notes = _rehearsal(framework, model, batches.drawn, training, choices.seed)
    least = max(SHORTEST_RUN, batches.per_epoch or 0, rehearsal.setup.length)
    run = RunLength(training.total_steps or least, is_assumed=not training.total_steps)
    checker = Checker(steps, run, listener)
    inputs = _joined(rehearsal, batches.drawn, tuning.probe_inputs)
    rehearsal.look()  # so that a step that cannot be taken is reported as that
    if listener:
        listener(Progress(activity="Reading the start"))
    snapshot, session = OwnModel(model, inputs, choices, rough=True).snapshot()
    if rehearsal.setup.warms_up:
        notes.append("Your rate is taken to be the highest that its schedule reaches.")
    session.notes += notes

    def restart(given: Any, remedy: Remedy) -> Restart | None:
        is_afresh, changed = remedy.command == AFRESH, []

        def tune(copy: Any) -> None:
            own = OwnModel(copy, inputs, tuning, rough=True)
            changed.extend(_tuned(own, "isometric" if is_afresh else "auto"))

        tuned = given.restarted(tune)
        if not (tuned and changed):
            return None
        if is_afresh:
            return Restart(tuned, "from an isometric start", remedy)
        return Restart(tuned, "after tuning", _TUNING)

    session = checker.run(snapshot, session, rehearsal, restart)
    return _with_length_assumed(session) if run.is_assumed else session


def _tuned(model: OwnModel, method: Method) -> list[str]:
    """The parameters that changed. To redraw what is trained is no remedy to offer."""
    if method == "isometric":
        model.snapshot()
        if sign_of_training(layers_of(model.adapter, model.original).layers):
            return []
    try:
        repair = tune_model(model, method)[1].repair
    except NothingToTune:
        return []
    return repair.changed if repair else []


def _with_length_assumed(session: Session) -> Session:
    hint = " If your run is longer, pass its `total_steps`."
    findings = [
        replace(each, remedy=each.remedy + hint) if each.code == "rate_too_low" else each
        for each in session.verdict.findings
    ]
    return replace(session, verdict=replace(session.verdict, findings=findings))


def _batches(framework: str, data: Any, size: int | None, seed: int, steps: int) -> Batches:
    count = LONGEST * steps
    if is_whole(data):
        return cut_into_batches(
            data, size or _BATCH_SIZES[framework], count, seed, framework == "keras"
        )
    if framework == "keras":
        from critlab.models.keras.loaders import loaded
    else:
        from critlab.models.torch.loaders import loaded
    return loaded(data, size or _BATCH_SIZES[framework], count, seed)


def _rehearsal(
    framework: str, model: Any, batches: list[Batch], training: Training, seed: int
) -> tuple[ModelRehearsal, list[str]]:
    """And notes on what was assumed."""
    loss, optimizer, scheduler = training.loss, training.optimizer, training.scheduler
    if framework == "keras":
        from critlab.models.keras.rehearsal import keras_rehearsal

        if training.max_grad_norm:
            raise InputError(
                "`max_grad_norm` is for PyTorch: a Keras optimiser has `global_clipnorm`."
            )
        return keras_rehearsal(model, batches, loss, optimizer, scheduler, seed)
    import torch

    from critlab.models.torch.optimisers import as_one, configured_by
    from critlab.models.torch.rehearsal import TorchRehearsal

    if loss is not None and (not callable(loss) or isinstance(loss, type)):
        raise InputError(
            "`loss` must be a function of the output and the targets, such as F.cross_entropy or"
            f" nn.MSELoss(), not a {type(loss).__name__}. Call"
            " check(model, (x, y), loss, optimizer)."
        )
    notes = []
    if optimizer is None and hasattr(model, "configure_optimizers"):
        optimizer, scheduler = configured_by(model)
    if not optimizer:
        optimizer = torch.optim.Adam(list(model.parameters()) or [torch.zeros(1)])
        notes.append("No optimiser was given, so Adam at 0.001 was checked.")
    optimizer = as_one(optimizer)
    rehearsal = TorchRehearsal(
        model, batches, loss, optimizer, scheduler, training.max_grad_norm, seed
    )
    if len({float(group["lr"]) for group in optimizer.param_groups}) > 1:
        notes.append("Rates are those of the fastest group. The others keep their ratio to it.")
    return rehearsal, notes


def _joined(rehearsal: ModelRehearsal, batches: list[Batch], rows: int) -> Any:
    """The inputs of enough batches for a reading, if they are one array each and can be joined."""
    first = rehearsal.inputs_of(batches[0])
    if not hasattr(first, "shape") or not len(first.shape):
        return first
    targets = arrays_in(batches[0].target)
    if targets and tuple(targets[0].shape[:1]) != tuple(first.shape[:1]):  # samples are not first
        return first
    parts = [rehearsal.inputs_of(each) for each in batches[: math.ceil(rows / len(first))]]
    parts = [each for each in parts if each.shape[1:] == first.shape[1:]]
    if type(first).__module__.startswith("torch"):
        import torch

        return torch.cat(parts)
    import numpy as np

    return np.concatenate(parts)
