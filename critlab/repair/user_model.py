"""`critlab.tune`: a critical start for a user's model, undone if anything goes wrong."""

from critlab.formatting import listed
from critlab.models.model import OwnModel, blaming_the_model
from critlab.models.rescaling import RescalableModel
from critlab.repair.scaling import is_critical_past_input_stage, start_critically
from critlab.session.records import Session, Snapshot


def tune_model(model: OwnModel) -> tuple[Snapshot, Session]:
    """The tuned model's snapshot, and its session with the scales."""
    with blaming_the_model():
        subject = RescalableModel(model.adapter, model.choices)
        if is_critical_past_input_stage(subject, model.choices.seed):
            snapshot, session = model.snapshot()
            session.scales = [1.0] * len(session.layers)
            session.notes.append(
                "Nothing was changed: past its first layer, the model is critical."
            )
            return snapshot, session
        try:
            tuning = start_critically(subject, model.choices.seed)
            snapshot, session = model.snapshot()
        except BaseException:
            for layer in subject.rescalable:
                subject.rescale(layer, 1.0)
            raise
    session.scales = tuning.scales
    session.notes.append(f"Weights were scaled by {listed([f'{s:.3g}' for s in tuning.scales])}.")
    session.notes += tuning.notes
    return snapshot, session
