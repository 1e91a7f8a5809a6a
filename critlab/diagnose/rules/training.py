"""What the steps did, or failed to do, to the start."""

import math

from critlab.config.rates import USUAL_RATES
from critlab.diagnose import progress
from critlab.diagnose.remedies import (
    Remedy,
    built_in_config,
    lower_rate,
    raise_rate,
    rerun,
    run_config,
)
from critlab.diagnose.rules import attention, finite, gain, geometry, units
from critlab.diagnose.rules.rule import NO_PROGRESS, NO_SIGNAL, Hit, Reading, first_where, rule
from critlab.formatting import counted, number, option_value, percent
from critlab.session.derived import r_squared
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
# For so many steps a sound run's loss may jump, its tokens merge, and its loss not fall.
_FIRST_JUMP, _FIRST_DIP, _FIRST_FALL = 25, 35, 45
_FIRST_TREND = 60  # steps: three medians of the loss
_LEVEL = 0.95  # of the starting loss
_NO_WARM_UP, _LONG_WARM_UP = 10, 1000  # steps
_MERGED, _FALLEN = 0.03, 0.1  # 1 less the cosine, and as a share of that at the start
# The share of the weights that a decay would take in one step at the optimiser's usual rate.
_HEAVY_DECAY, _USUAL_DECAY = 1e-2, 1e-4
_SHRUNK = 10  # times
_WIPED_OUT = 1e-3  # of the variation at the start
_CHECK_LABELS = "Check that the labels belong to the inputs"

_Found = tuple[Severity, int | None, str]  # and its layer and evidence


@rule("It needs a warm-up", explains=("rate_too_high", *NO_PROGRESS), forecast=False, light=True)
def no_warm_up(reading: Reading) -> Hit | None:
    """The first steps, at the full rate, made all tokens or inputs alike, and they have stayed so.

    Limits: Between steps 35 and 100. For tokens, 1 − cosine under 0.03 and a tenth of the start's.
    For the inputs of a network with skips, a thousandth of the start's `variation`.
    """
    session, now = reading.session, reading.now
    steps, slack = now.step - reading.start.now.step, reading.slack("no_warm_up")
    # What merges later on is not the first steps' doing.
    if steps < _FIRST_DIP or (steps > progress.LEAST_PATIENCE and slack == 1):
        return None
    if not (found := _merged_tokens(reading, slack) or _merged_inputs(reading, slack)):
        return None
    rates = reading.rates
    if not rates or rates.warm_up >= _NO_WARM_UP or _weights_grew(reading):
        return None
    layer, evidence = found[0], f"At the full rate from the first step, {found[1]}."
    lr = float(f"{rates.peak / 3:.1g}")
    text = (
        f"Start again with a warm-up to about {lr:g}, a third of your rate, or put each norm before"
        " its branch."
    )
    warmup = min(_LONG_WARM_UP, (session.total_steps or 0) // 2)
    remedy = rerun(session, text, lr=lr, warmup=warmup)
    severity: Severity = "fault" if progress.has_stalled(session, now) else "warning"
    hidden = (
        "rate_too_high",
        "attention_logits",
        "dead_units",
        "exploding",
        *NO_SIGNAL,
        *NO_PROGRESS,
    )
    return Hit(severity, layer, evidence, lambda: remedy, hidden, is_final=True, in_training=True)


def _merged_tokens(reading: Reading, slack: float) -> tuple[int | None, str] | None:
    session, now = reading.session, reading.now
    cosine, first = last_known(now.token_cosine), last_known(reading.start.now.token_cosine)
    if cosine is None or first is None:
        return None
    merged = min(_MERGED, _FALLEN * (1 - first)) * slack**2
    # A classifier pools its tokens anyway.
    has_learned = (progress.progress(session, now) or 0) >= progress.LEARNED * slack
    if 1 - cosine > merged or (has_learned and not session.structure.per_token):
        return None
    layer = first_where(now.token_cosine, lambda each: 1 - each <= merged)
    return layer, f"the cosine between tokens has gone from {first:.2f} to {cosine:.3f}"


def _merged_inputs(reading: Reading, slack: float) -> tuple[int | None, str] | None:
    """With no skips, that is the mark of dead units."""
    now, first = reading.now, last_known(reading.start.now.variation)
    left, merged = last_known(now.variation), _WIPED_OUT * (first or 0) * slack**2
    if left is None or left >= merged or not reading.session.structure.skips:
        return None
    share = f"has fallen from {percent(first)} of the signal to {number(left, 1)}"
    return first_where(
        now.variation, lambda each: each < merged
    ), f"what differs between inputs {share}"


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
    if any(hit and hit.severity == "fault" for hit in at_start) and not _weights_grew(reading):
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
    if rates.warm_up < _NO_WARM_UP:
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
        if not rose and not _weights_grew(earlier):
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
    if now.step < _FIRST_JUMP and not (loss > _LOSS_RISE * start and _weights_grew(reading)):
        return None
    growth = _weights_grew(reading, _SIZEABLE_WEIGHT)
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
    if growth := _weights_grew(reading):
        return (
            "warning",
            None,
            f"The steps have made the weights {number(growth, 2)} times as large.",
        )
    return None


def _weights_grew(reading: Reading, past: float = _LARGE_WEIGHT) -> float | None:
    """The factor, if they now are far larger than at the start and than sound weights are."""
    now, first = largest(reading.now.weight), largest(reading.start.now.weight)
    grew = now and first and now > max(reading.limits.weight_growth * first, past)
    return now / first if now and first and grew else None


@rule(
    "The weight decay is too high",
    explains=("rate_too_high", *rate_too_high.explains),
    forecast=False,
    light=True,
)
def decay_too_high(reading: Reading) -> Hit | None:
    """A heavy decay has wiped out the weights, and training has failed.

    Limits: A `--weight-decay` from 10 for Adam, 1 for momentum or 0.1 for SGD, and weights at a
    tenth of their start.
    """
    session, now = reading.session, reading.now
    config = run_config(session) if session.config.get("weight_decay") else None
    # Any decay shrinks the weights of a network that has died of something else.
    if not config or config.weight_decay * USUAL_RATES[config.optimizer] < _HEAVY_DECAY:
        return None
    size, first = largest(now.weight), largest(reading.start.now.weight)
    evidence = f"A decay of {option_value(config.weight_decay)}"
    if config.lr * config.weight_decay > 2:
        evidence += " takes more than twice the weights off them in a step, which makes them grow."
    elif size is not None and first and size < first / _SHRUNK:
        evidence += f" has left the weights {number(size / first, 2)} of their size."
    else:
        return None
    if not (symptom := rate_too_high.hit(reading) or stalled.hit(reading)):
        return None
    decay = float(f"{_USUAL_DECAY / USUAL_RATES[config.optimizer]:.1g}")
    return Hit(
        symptom.severity,
        None,
        evidence,
        lambda: rerun(session, "Lower the weight decay.", weight_decay=decay),
        ("rate_too_high", "rate_too_low", "inputs_scatter", *NO_SIGNAL),
        in_training=True,
    )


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
