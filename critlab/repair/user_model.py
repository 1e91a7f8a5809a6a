"""`critlab.tune`: a critical start for a user's model, undone if anything goes wrong."""

import contextlib
from typing import TYPE_CHECKING

from critlab.formatting import listed
from critlab.models.model import OwnModel, blaming_the_model, on_a_batch_it_takes
from critlab.models.rescaling import RescalableModel
from critlab.repair.scaling import Tuning, is_critical_past_input_stage, start_critically
from critlab.session.records import Session, Snapshot

if TYPE_CHECKING:
    from critlab.models.torch.replicas import Replicas


def tune_model(model: OwnModel) -> tuple[Snapshot, Session]:
    """The tuned model's snapshot, and its session with the scales.

    Under DistributedDataParallel, every replica gets the scales that rank 0 finds.
    """
    replicas = _replicas_of(model)
    undo = contextlib.ExitStack()

    def attempt() -> tuple[RescalableModel, Tuning | None]:
        undo.close()
        subject = RescalableModel(model.adapter, model.choices)
        for layer in subject.rescalable:
            undo.callback(subject.rescale, layer, 1.0)
        is_first = not replicas or replicas.rank == 0
        return subject, _tune(subject, model.choices.seed) if is_first else None

    with undo:
        with contextlib.ExitStack() as together:
            if replicas:
                together.callback(replicas.leave)
                together.enter_context(replicas.all_or_none())
            together.enter_context(blaming_the_model())
            subject, tuning = on_a_batch_it_takes(attempt)
            if replicas:
                tuning = Tuning(*replicas.from_first(tuning))
            assert tuning, "a process on its own is the first"
            for layer in subject.rescalable:
                subject.rescale(layer, tuning.scales[layer])
            snapshot, session = model.snapshot()
        undo.pop_all()
    session.scales = tuning.scales
    session.notes += tuning.notes
    return snapshot, session


def _tune(subject: RescalableModel, seed: int) -> Tuning:
    if is_critical_past_input_stage(subject, seed):
        note = "Nothing was changed: past its first layer, the model is critical."
        return Tuning([1.0] * len(subject.outline.layers), [note])
    scales, notes = start_critically(subject, seed)
    note = f"Weights were scaled by {listed([f'{scale:.3g}' for scale in scales])}."
    return Tuning(scales, [note, *notes])


def _replicas_of(model: OwnModel) -> "Replicas | None":
    if model.adapter.framework != "torch":
        return None
    from critlab.models.torch.replicas import replicas_of

    return replicas_of(model.original)
