"""What the steps did, or failed to do, to the start."""

from critlab.diagnose import progress
from critlab.diagnose.remedies import Remedy, built_in_config, lower_rate, raise_rate
from critlab.diagnose.rules import attention, gain, geometry, units, weights
from critlab.diagnose.rules.rule import Hit, Reading, rule
from critlab.formatting import counted, number, percent
from critlab.session.measures import largest
from critlab.session.records import Severity

_DAMAGE = (
    weights.not_finite,
    units.dead_units,
    attention.attention_logits,
    gain.exploding,
    geometry.inputs_merge,
    gain.vanishing,
    units.saturation,
)
_LARGE_UPDATE = 0.03  # a step's change, relative to the weights
_WEIGHT_GROWTH, _LARGE_WEIGHT = 5, 1
_LOSS_RISE = 3
_HUGE_LOSS = 1e3
_CHECK_LABELS = "Check that the labels belong to the inputs"

_Found = tuple[Severity, int | None, str]  # and its layer and evidence


@rule(
    "The learning rate is too high",
    explains=(*(each.code for each in _DAMAGE), "inputs_scatter", "stalled"),
    forecast=False,
    light=True,
)
def rate_too_high(reading: Reading) -> Hit | None:
    """Training made the loss blow up, or broke a network that was sound at its start."""
    session, now = reading.session, reading.now
    start = Reading(session, session.snapshots[0], reading.limits)
    if now is start.now:
        return None
    text, first_loss = "Lower the learning rate, or warm it up.", session.first_loss
    if first_loss and first_loss > _HUGE_LOSS:
        text = (
            "Standardise the targets and the inputs, since the first loss was"
            f" {number(first_loss, 2)}. Failing that, lower the learning rate."
        )
    hidden = ("vanishing", "exploding", "inputs_scatter", "rate_too_low")
    found = _divergence(reading) or _damage(reading, start) or _large_steps(reading)
    if not found:
        return None
    # No rate would have done for a start that was at fault, unless this one is far too high.
    at_start = (damage.check(start) for damage in _DAMAGE)
    if any(hit and hit.severity == "fault" for hit in at_start) and not _weights_grew(
        reading, start
    ):
        return None
    return Hit(*found, lambda: lower_rate(session, text), hidden)


def _divergence(reading: Reading) -> _Found | None:
    session, now = reading.session, reading.now
    if not progress.has_diverged(session, now):
        return None
    return (
        "fault",
        None,
        f"The loss blew up within {counted(session.diverged_at or now.step, 'step')}.",
    )


def _damage(reading: Reading, start: Reading) -> _Found | None:
    session, now = reading.session, reading.now
    learned, early = progress.has_learned(session, now), now.step < progress.patience(session)
    for damage in _DAMAGE:
        # Learning refutes a forecast, and sound transformers pass through mild states at first.
        found = None if learned and damage.forecast else damage.check(reading)
        if not found or found.severity == "note" or (early and found.severity != "fault"):
            continue
        if not damage.check(start):
            severity = "warning" if early and damage.forecast else found.severity
            return (
                severity,
                found.layer,
                f"Training did this, not the start: {damage.title.lower()}.",
            )
    return None


def _large_steps(reading: Reading) -> _Found | None:
    session, now, first = reading.session, reading.now, reading.session.first_loss or 0
    if now.step < progress.patience(session):
        return None
    # The first loss is one batch's, which for a model that is good may be next to nothing.
    if 0 < _LOSS_RISE * first < (now.last_loss or 0) and not progress.fits_already(session, now):
        return (
            "warning",
            None,
            f"The loss has risen from {number(first)} to {number(now.last_loss)}.",
        )
    if not progress.has_stalled(session, now):
        return None
    if (update := largest(now.update) or 0) > _LARGE_UPDATE:
        layer = now.update.index(update)
        return (
            "warning",
            layer,
            f"One step changes the weights of {reading.name(layer)} by {percent(update)}.",
        )
    if growth := _weights_grew(reading, Reading(session, session.snapshots[0], reading.limits)):
        return (
            "warning",
            None,
            f"The steps have made the weights {number(growth, 2)} times as large.",
        )
    return None


def _weights_grew(reading: Reading, start: Reading) -> float | None:
    """The factor, if they now are far larger than at the start and than sound weights are."""
    now, first = largest(reading.now.weight), largest(start.now.weight)
    return (
        now / first if now and first and now > max(_WEIGHT_GROWTH * first, _LARGE_WEIGHT) else None
    )


@rule("The learning rate is too low", explains=("stalled",), forecast=False, light=True)
def rate_too_low(reading: Reading) -> Hit | None:
    """Training has stalled, and its steps hardly move the weights."""
    session, now = reading.session, reading.now
    if not progress.is_standing_still(now) or not progress.has_stalled(session, now):
        return None
    evidence = "A step does not change the weights at all."
    if update := largest(now.update):
        evidence = (
            f"A step changes no layer's weights by more than {number(update, 2)} of their size."
        )
    return Hit("warning", None, evidence, lambda: raise_rate(session))


@rule("It has not learned", forecast=False, light=True)
def stalled(reading: Reading) -> Hit | None:
    """It has had time, and is no better than a constant prediction or than at its start."""
    session, now = reading.session, reading.now
    if not progress.has_stalled(session, now):
        return None
    after, baseline = f"After {counted(now.step, 'step')}", progress.constant_accuracy(session)
    # A run that was over before most get going may only need longer.
    severity: Severity = "fault" if now.step >= progress.LEAST_PATIENCE else "warning"
    memorised = (progress.loss_fall(session, now) or 0) > progress.LEARNED

    def remedy() -> Remedy:
        if memorised:
            return Remedy(f"{_CHECK_LABELS}, in the training set and in the test set.")
        if built_in_config(session) and severity == "fault":
            return lower_rate(session, f"{_CHECK_LABELS}, or try a lower learning rate.")
        return Remedy(f"{_CHECK_LABELS}. Then train for longer, or at a higher or a lower rate.")

    if now.accuracy is None or baseline is None:
        evidence = f"{after} the loss is {number(now.last_loss)}, from {number(session.first_loss)}"
        if progress.predicts_a_constant(now):
            evidence += ", and every input gets the same output"
    else:
        evidence = (
            f"{after} the accuracy is {percent(now.accuracy)}, and a constant prediction gets"
            f" {percent(baseline)}"
        )
        if memorised:
            evidence += f", although the training loss has fallen to {number(now.last_loss)}"
    return Hit(severity, None, f"{evidence}.", remedy)
