"""Steps that are too large for the network."""

import math

from critlab.diagnose import progress
from critlab.diagnose.remedies import lower_rate
from critlab.diagnose.rules import attention, finite, gain, geometry, units
from critlab.diagnose.rules.rule import Hit, Reading, rule
from critlab.formatting import counted, number, percent
from critlab.session.measures import largest, last_known
from critlab.session.records import Severity
from critlab.session.traces import LOSS

_DAMAGE = (
    units.dead_units,
    attention.attention_logits,
    gain.exploding,
    geometry.inputs_merge,
    gain.vanishing,
    units.saturation,
)
_LARGE_UPDATE = 0.03  # a step's change, relative to the weights
_LARGE_WEIGHT, _SIZEABLE_WEIGHT = 1, 0.25
_LOSS_RISE = _SOME_GROWTH = 3
_HUGE_LOSS = 1e3
# For so many steps a sound run's loss may jump, and need not fall.
_FIRST_JUMP, _FIRST_FALL = 25, 45
_FIRST_TREND = 60  # steps: three medians of the loss
_LEVEL = 0.95  # of the starting loss
NO_WARM_UP = 10  # steps


_Found = tuple[Severity, int | None, str]  # and its layer and evidence


@rule(
    "The learning rate is too high",
    explains=(
        *(each.code for each in _DAMAGE),
        "not_finite",
        "inputs_scatter",
        "relapse",
        "stalled",
    ),
    forecast=False,
    light=True,
)
def rate_too_high(reading: Reading) -> Hit | None:
    """Training made the loss blow up, or broke a network that was sound at its start.

    Limits: See [in training](diagnosis.md#in-training).
    """
    session, start = reading.session, reading.start
    if start is reading:
        return None
    if progress.has_diverged(session, reading.now) or finite.not_finite.check(reading):
        found = _divergence(reading)
    else:
        found = _damage(reading) or _rising_loss(reading) or _outrun(reading)
        found = found or _large_steps(reading)
    if not found:
        return None
    # No rate would have done for a start that was at fault, unless this one is far too high.
    at_start = (damage.hit(start) for damage in (finite.not_finite, *_DAMAGE))
    if any(hit and hit.severity == "fault" for hit in at_start) and not weights_grew(reading):
        return None
    hidden = ("vanishing", "exploding", "inputs_scatter", "rate_too_low")
    return Hit(*found, lambda: lower_rate(session, _advice(reading)), hidden)


def _advice(reading: Reading) -> str:
    first_loss, rates = reading.session.first_loss, reading.rates
    if first_loss and first_loss > _HUGE_LOSS:
        return (
            "Standardise the targets and the inputs, since the first loss was"
            f" {number(first_loss, 2)}. Failing that, lower the learning rate."
        )
    if not rates:
        return "Lower the learning rate, or warm it up."
    if rates.warm_up < NO_WARM_UP:
        return f"Lower the learning rate from {number(rates.peak, 2)}, or warm it up."
    return f"Keep the learning rate well under {number(rates.peak, 2)}."


def _divergence(reading: Reading) -> _Found | None:
    """A NaN out of the blue is a bad batch's or a formula's, and a built-in run has neither."""
    session, now = reading.session, reading.now
    step, before = session.diverged_at or now.step, session.before_nan
    if before and session.origin != "built_in":
        earlier = Reading(session, before, reading.limits)
        losses = [each.high for each in session.traces.get(LOSS, []) if each.first < step]
        rose = (last_known(losses) or 0) > _LOSS_RISE * (session.first_loss or math.inf)
        if not rose and not weights_grew(earlier):
            return None
    return "fault", None, f"The loss blew up within {counted(step, 'step')}."


def _damage(reading: Reading) -> _Found | None:
    session, now = reading.session, reading.now
    learned, early = progress.has_learned(session, now), now.step < progress.patience(session)
    for damage in _DAMAGE:
        # Learning refutes a forecast, and sound transformers pass through mild states at first.
        found = None if learned and damage.forecast else damage.hit(reading)
        if not found or found.severity == "note" or damage.hit(reading.start):
            continue
        if found.in_training or not early or found.severity == "fault":
            severity = "warning" if early and damage.forecast else found.severity
            evidence = f"Training did this, not the start: {damage.title.lower()}."
            return severity, found.layer, evidence
    return None


def _rising_loss(reading: Reading) -> _Found | None:
    """The less it has risen, the more the weights must show that large steps are why."""
    session, now = reading.session, reading.now
    start = progress.starting_loss(session)
    loss = now.last_loss if now.median_loss is None else now.median_loss
    if not start or not loss:
        return None
    if now.step < _FIRST_JUMP and not (loss > _LOSS_RISE * start and weights_grew(reading)):
        return None
    growth = weights_grew(reading, _SIZEABLE_WEIGHT)
    grown = f", and the weights have grown {number(growth, 2)} times as large." if growth else "."
    # The first loss is one batch's, which for a model that is good may be next to nothing.
    far = loss > _LOSS_RISE * start and not progress.fits_already(session, now)
    has_had_time = now.step >= _FIRST_FALL
    if (far and has_had_time) or (growth and loss > start):
        return "warning", None, f"The loss has risen from {number(start)} to {number(loss)}{grown}"
    if growth and has_had_time and loss > _LEVEL * start and not progress.setback(session, now):
        return "warning", None, f"The loss is still {number(loss)}{grown}"
    if growth and reading.is_set_back(reading.limits.setback_with_growth):
        evidence = f"The loss has gone back from {number(now.best_loss)} to {number(loss)}{grown}"
        return "warning", None, evidence
    return None


def _outrun(reading: Reading) -> _Found | None:
    """The rate is still rising, and its steps are already too large for the loss to hold."""
    now, limits = reading.now, reading.limits
    update, weight = largest(now.update) or 0, largest(now.weight) or 0
    if update < limits.large_update or now.step < _FIRST_TREND or not reading.is_warming_up:
        return None
    grew = weight > _SOME_GROWTH * (largest(reading.start.now.weight) or math.inf)
    if not grew or not reading.is_set_back(limits.setback):
        return None
    layer = now.update.index(update)
    evidence = (
        f"One step changes the weights of {reading.name(layer)} by {percent(update)}, the loss has"
        f" gone back from {number(now.best_loss)} to {number(now.median_loss)}, and the rate is"
        " still rising."
    )
    return "warning", layer, evidence


def _large_steps(reading: Reading) -> _Found | None:
    now = reading.now
    if not progress.has_stalled(reading.session, now):
        return None
    if (update := progress.full_update(reading.session, now) or 0) > _LARGE_UPDATE:
        layer = now.update.index(largest(now.update))
        evidence = f"One step changes the weights of {reading.name(layer)} by {percent(update)}."
        return "warning", layer, evidence
    if growth := weights_grew(reading):
        return (
            "warning",
            None,
            f"The steps have made the weights {number(growth, 2)} times as large.",
        )
    return None


def weights_grew(reading: Reading, past: float = _LARGE_WEIGHT) -> float | None:
    """The factor, if they now are far larger than at the start and than sound weights are."""
    now, first = largest(reading.now.weight), largest(reading.start.now.weight)
    grew = now and first and now > max(reading.limits.weight_growth * first, past)
    return now / first if now and first and grew else None
