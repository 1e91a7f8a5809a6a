"""How far training has come. It rests on the start and on one reading, never on those between."""

import math

from critlab.diagnose.rates import rates_at
from critlab.session.derived import is_regression, r_squared
from critlab.session.measures import largest, last_known
from critlab.session.records import Session, Snapshot

LEARNED = 1 / 3
_STALLED, _CLEAR_FALL, _SLIGHT_SETBACK = 0.05, 0.2, 0.15
# Below these shares of q that differ between inputs, the output is as good as a constant.
_CONSTANT_FEATURES, _CONSTANT_OUTPUT = 1e-3, 1e-8
_NEAR_CHANCE = 0.15  # of the loss of even scores
_TARGET_VARIANCE = 1.0  # over the training set, by which a regression's targets are standardised
_SMALL_UPDATE = 1e-5  # a step's change, relative to the weights
_LONGEST_DIP = 300  # steps
_SHORTEST_RUN = 20  # steps
_ABSURD_OUTPUT = 1e3  # a mean square from which the loss falls by shrinking alone
LEAST_PATIENCE, _MOST_PATIENCE, _PATIENCE_SHARE = 100, 2000, 0.05


def progress(session: Session, snapshot: Snapshot) -> float | None:
    """The share of the way from a constant prediction to no errors.

    For a regression that is R². Without it or an accuracy it is the fall of the training loss.
    None if nothing tells.
    """
    if session.config.get("data") == "noise":  # its labels cannot be learned
        return None
    if (share := r_squared(session, snapshot)) is not None:
        # Random weights may fit a simple target by luck.
        luck = 0 if session.config.get("weights") else r_squared(session, session.snapshots[0])
        return (share - luck) / (1 - luck) if luck and 0 < luck < 1 else share
    share = _by_accuracy(session, snapshot)
    if share is None:
        share = loss_fall(session, snapshot)
        constant = predicts_a_constant(snapshot)
    else:  # a constant scores well where classes are uneven, and critlab may not know that they are
        constant = session.constant_accuracy is None and _output_is_constant(snapshot)
    return min(share, 0.0) if share is not None and constant else share


def has_learned(session: Session, snapshot: Snapshot) -> bool:
    return (progress(session, snapshot) or 0) >= LEARNED


def has_stalled(session: Session, snapshot: Snapshot) -> bool:
    """It has had time, and is no better than a constant prediction or than at its start."""
    share = progress(session, snapshot)
    if share is None or share >= _STALLED or snapshot.step < patience(session):
        return False
    rates, is_constant = rates_at(session, snapshot.step), predicts_a_constant(snapshot)
    warms_up = rates and rates.warm_up > 0 and snapshot.step < rates.warm_up + LEAST_PATIENCE
    # A slow start may pass through a constant output, but not for long.
    if warms_up and not (is_constant and snapshot.step >= _LONGEST_DIP):
        return False
    if is_constant:
        return True
    if is_regression(session):  # a light reading has only the training loss
        is_level = abs((snapshot.last_loss or 0) - _TARGET_VARIANCE) < _NEAR_CHANCE
        return r_squared(session, snapshot) is not None or is_level
    if snapshot.accuracy is not None:
        # With many classes the loss moves long before the accuracy does.
        return (loss_fall(session, snapshot, on_test=True) or 0) < _STALLED
    # A level loss alone shows nothing: a GAN's is level, and so is that of a model that is good.
    classes = _classes(session) if session.structure.gives_scores else None
    at_chance = classes and abs((snapshot.last_loss or 0) / math.log(classes) - 1) < _NEAR_CHANCE
    return bool(at_chance) or (
        is_standing_still(session, snapshot) and not fits_already(session, snapshot)
    )


def setback(session: Session, snapshot: Snapshot) -> float | None:
    """The share of its fall that the loss has given back. None if it has not clearly fallen.

    Medians are compared, so that a spike is no setback.
    """
    start, best, now = starting_loss(session), snapshot.best_loss, snapshot.median_loss
    if start is None or best is None or now is None or not 0 <= best < (1 - _CLEAR_FALL) * start:
        return None
    return float((now - best) / (start - best))


def is_on_course(session: Session, snapshot: Snapshot) -> bool:
    """The loss has fallen and is near its best, or nothing is known of it."""
    if predicts_a_constant(snapshot):
        return False
    if (given_back := setback(session, snapshot)) is not None:
        return given_back < _SLIGHT_SETBACK
    if session.first_loss is None and snapshot.accuracy is None:
        return session.diverged_at is None
    return has_learned(session, snapshot) or fits_already(session, snapshot)


def starting_loss(session: Session) -> float | None:
    """The first loss, or chance's if it is a cross-entropy that began a little above that."""
    first, classes = session.first_loss, _classes(session)
    if first is None or first <= 0:
        return None
    chance = math.log(classes) if classes and session.structure.gives_scores else math.inf
    return chance if chance < first < (1 + 2 * _NEAR_CHANCE) * chance else first


def full_update(session: Session, snapshot: Snapshot) -> float | None:
    """The largest of any layer, had the schedule not lowered the rate from its peak."""
    update, rates = largest(snapshot.update), rates_at(session, snapshot.step)
    if update is None or not rates or not rates.has_decayed:
        return update
    return update * rates.peak / rates.now if rates.now > 0 else None


def is_standing_still(session: Session, snapshot: Snapshot) -> bool:
    update = full_update(session, snapshot)
    return update is not None and update < _SMALL_UPDATE


def fits_already(session: Session, snapshot: Snapshot) -> bool:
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
    total = session.total_steps or 0
    if _SHORTEST_RUN <= total < LEAST_PATIENCE:
        return total
    return min(max(_PATIENCE_SHARE * total, LEAST_PATIENCE), _MOST_PATIENCE)


def has_diverged(session: Session, snapshot: Snapshot) -> bool:
    """A loss that overflowed once and then recovered does not count."""
    if session.status == "diverged" and snapshot.step >= session.snapshots[-1].step:
        return True
    broke = session.diverged_at is not None and session.diverged_at <= snapshot.step
    return broke and snapshot.last_loss is None


def predicts_a_constant(snapshot: Snapshot) -> bool:
    features, given = last_known(snapshot.variation), snapshot.variation_input or 1
    alike = features is not None and features < _CONSTANT_FEATURES * given
    return alike or _output_is_constant(snapshot)


def _output_is_constant(snapshot: Snapshot) -> bool:
    return snapshot.variation_output is not None and snapshot.variation_output < _CONSTANT_OUTPUT


def constant_accuracy(session: Session) -> float | None:
    """Of always naming the commonest class. Where that is not known, classes count as even."""
    classes = _classes(session)
    return session.constant_accuracy or (1 / max(classes, 2) if classes else None)


def loss_fall(session: Session, snapshot: Snapshot, on_test: bool = False) -> float | None:
    """The share by which the loss is below its first value and a constant prediction's.

    It is the training loss, unless the test loss is asked for and known.
    """
    baselines, classes = [session.constant_loss], _classes(session)
    if is_regression(session) and not on_test:
        baselines = [_TARGET_VARIANCE]
    if snapshot.accuracy is not None and classes and session.constant_loss is None:
        baselines.append(math.log(max(classes, 2)))
    if not session.snapshots or (session.snapshots[0].q_output or 0) < _ABSURD_OUTPUT:
        baselines.append(session.first_loss)
    baseline = min(filter(None, baselines), default=0)
    loss = snapshot.loss if on_test and snapshot.loss is not None else snapshot.last_loss
    return None if loss is None or baseline <= 0 else 1 - loss / baseline


def _by_accuracy(session: Session, snapshot: Snapshot) -> float | None:
    baseline = constant_accuracy(session)
    if snapshot.accuracy is None or baseline is None or baseline >= 1:
        return None
    return (snapshot.accuracy - baseline) / (1 - baseline)


def _classes(session: Session) -> int | None:
    return len(session.classes) or session.structure.classes
