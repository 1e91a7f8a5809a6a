"""How far training has come. It rests on the start and on one snapshot, never on those between."""

import math

from critlab.session.measures import last_known
from critlab.session.records import Session, Snapshot

LEARNED = 1 / 3
_STALLED = 0.05
# Below these shares of q that differ between inputs, the output is as good as a constant.
_CONSTANT_FEATURES, _CONSTANT_OUTPUT = 1e-3, 1e-8
_ABSURD_OUTPUT = 1e3  # a mean square from which the loss falls by shrinking alone
_LEAST_PATIENCE, _MOST_PATIENCE, _PATIENCE_SHARE = 100, 2000, 0.05


def progress(session: Session, snapshot: Snapshot) -> float | None:
    """The share of the way from a constant prediction to no errors.

    Without an accuracy it is the fall of the training loss. None if nothing tells.
    """
    if session.config.get("data") == "noise":  # its labels cannot be learned
        return None
    share = _by_accuracy(session, snapshot)
    if share is None:
        share = loss_fall(session, snapshot)
    return min(share, 0.0) if share is not None and predicts_a_constant(snapshot) else share


def has_learned(session: Session, snapshot: Snapshot) -> bool:
    return (progress(session, snapshot) or 0) >= LEARNED


def has_stalled(session: Session, snapshot: Snapshot) -> bool:
    """It has had time, and is no better than a constant prediction or than at its start."""
    share = progress(session, snapshot)
    if share is None or share >= _STALLED or snapshot.step < patience(session):
        return False
    if predicts_a_constant(snapshot):
        return True
    # With many classes the loss moves long before the accuracy does.
    falling = (loss_fall(session, snapshot) or 0) >= _STALLED
    return not falling and not (snapshot.accuracy is None and _fits_already(session, snapshot))


def _fits_already(session: Session, snapshot: Snapshot) -> bool:
    """Whether the loss is well below what a constant would get, as in fine-tuning.

    That is ln of the classes for a cross-entropy, and for a squared loss at least the variance of
    a good model's own output.
    """
    variance = (snapshot.q_output or 0) * (snapshot.variation_output or 0)
    classes = _classes(session) if session.structure.gives_scores else None
    constant = min(variance, math.log(classes) if classes else math.inf)
    return snapshot.last_loss is not None and snapshot.last_loss < constant / 2


def patience(session: Session) -> float:
    """The steps that a run gets to start learning, which a warm-up may take."""
    return min(max(_PATIENCE_SHARE * (session.total_steps or 0), _LEAST_PATIENCE), _MOST_PATIENCE)


def has_diverged(session: Session, snapshot: Snapshot) -> bool:
    """A loss that overflowed once and then recovered does not count."""
    if session.status == "diverged" and snapshot.step >= session.snapshots[-1].step:
        return True
    broke = session.diverged_at is not None and session.diverged_at <= snapshot.step
    return broke and snapshot.last_loss is None


def predicts_a_constant(snapshot: Snapshot) -> bool:
    features, output = last_known(snapshot.variation), snapshot.variation_output
    alike = features is not None and features < _CONSTANT_FEATURES * min(
        1, snapshot.variation_input
    )
    return alike or (output is not None and output < _CONSTANT_OUTPUT)


def constant_accuracy(session: Session) -> float | None:
    """Of always naming the commonest class. Where that is not known, classes count as even."""
    classes = _classes(session)
    return session.constant_accuracy or (1 / max(classes, 2) if classes else None)


def loss_fall(session: Session, snapshot: Snapshot) -> float | None:
    """The share by which the training loss is below its first value and a constant prediction's."""
    baselines, classes = [session.constant_loss], _classes(session)
    if snapshot.accuracy is not None and classes and session.constant_loss is None:
        baselines.append(math.log(max(classes, 2)))
    if not session.snapshots or (session.snapshots[0].q_output or 0) < _ABSURD_OUTPUT:
        baselines.append(session.first_loss)
    baseline = min(filter(None, baselines), default=0)
    if snapshot.last_loss is None or baseline <= 0:
        return None
    return 1 - snapshot.last_loss / baseline


def _by_accuracy(session: Session, snapshot: Snapshot) -> float | None:
    baseline = constant_accuracy(session)
    if snapshot.accuracy is None or baseline is None or baseline >= 1:
        return None
    return (snapshot.accuracy - baseline) / (1 - baseline)


def _classes(session: Session) -> int | None:
    return len(session.classes) or session.structure.classes
