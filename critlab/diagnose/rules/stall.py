"""Training that gets nowhere, or does not stay there."""

from critlab.diagnose import progress
from critlab.diagnose.remedies import (
    Remedy,
    built_in_config,
    lower_rate,
    raise_rate,
)
from critlab.diagnose.rules.rule import Hit, Reading, rule
from critlab.formatting import counted, number, percent
from critlab.session.derived import r_squared
from critlab.session.records import Severity

_CHECK_LABELS = "Check that the labels belong to the inputs"


@rule("The learning rate is too low", explains=("stalled",), forecast=False, light=True)
def rate_too_low(reading: Reading) -> Hit | None:
    """Training has stalled, and its steps hardly move the weights.

    Limits: An `update` under 1e-5, at the schedule's peak rate.
    """
    session, now = reading.session, reading.now
    if not progress.is_standing_still(session, now) or not progress.has_stalled(session, now):
        return None
    evidence = "A step does not change the weights at all."
    if update := progress.full_update(session, now):
        evidence = (
            f"A step changes no layer's weights by more than {number(update, 2)} of their size."
        )
    return Hit("warning", None, evidence, lambda: raise_rate(session))


@rule("It has lost what it learned", explains=("stalled",), forecast=False, light=True)
def relapse(reading: Reading) -> Hit | None:
    """The loss had fallen by half, and is back where it started.

    Limits: A warning, by medians of 20 steps.
    """
    session, now = reading.session, reading.now
    if (progress.setback(session, now) or 0) < 1 or progress.fits_already(session, now):
        return None
    if now.best_loss > (progress.starting_loss(session) or 0) / 2:
        return None
    evidence = f"The loss had fallen to {number(now.best_loss)}, and is {number(now.median_loss)}."
    text = "Lower the learning rate."
    if not session.is_run:
        text = "Check that each step zeroes the gradients, or lower the learning rate."
    return Hit("warning", None, evidence, lambda: lower_rate(session, text))


@rule("It has not learned", forecast=False, light=True)
def stalled(reading: Reading) -> Hit | None:
    """It has had time, and is no better than a constant prediction or than at its start.

    Limits: Progress under 5%.
    """
    session, now = reading.session, reading.now
    if not progress.has_stalled(session, now):
        return None
    after, baseline = f"After {counted(now.step, 'step')}", progress.constant_accuracy(session)
    # A run that was over before most get going may only need longer.
    severity: Severity = "fault" if now.step >= progress.LEAST_PATIENCE else "warning"
    memorised = (progress.loss_fall(session, now) or 0) > progress.LEARNED

    r2 = r_squared(session, now)

    def remedy() -> Remedy:
        if memorised and r2 is not None:  # unlike an accuracy, R² can be overfitted away
            return Remedy(f"{_CHECK_LABELS}. If R² was higher earlier on, train for fewer epochs.")
        if memorised:
            return Remedy(f"{_CHECK_LABELS}, in the training set and in the test set.")
        if built_in_config(session) and severity == "fault":
            return lower_rate(session, f"{_CHECK_LABELS}, or try a lower learning rate.")
        text = f"{_CHECK_LABELS}. Then train for longer, or at a higher or a lower rate."
        if session.origin in ("torch", "keras") and severity == "fault":
            text += ' A fresh model may train after critlab.tune(..., method="isometric").'
        return Remedy(text)

    if r2 is not None:
        evidence = f"{after} R² on the test set is {number(r2, 2)}, and a constant gets 0"
        if (first := r_squared(session, session.snapshots[0]) or 0) > 0:
            evidence = f"{after} R² on the test set is {number(r2, 2)}, from {number(first, 2)}"
    elif now.accuracy is None or baseline is None:
        evidence = f"{after} the loss is {number(now.last_loss)}, from {number(session.first_loss)}"
        if progress.predicts_a_constant(now):
            evidence += ", and every input gets the same output"
    else:
        evidence = (
            f"{after} the accuracy is {percent(now.accuracy)}, and a constant prediction gets"
            f" {percent(baseline)}"
        )
    if memorised and (r2, now.accuracy) != (None, None):
        evidence += f", although the training loss has fallen to {number(now.last_loss)}"
    return Hit(severity, None, f"{evidence}.", remedy)
