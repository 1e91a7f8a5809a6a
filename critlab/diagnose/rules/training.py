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
_SMALL_UPDATE, _LARGE_UPDATE = 1e-5, 0.03  # a step's change, relative to the weights
_LOSS_RISE = 3
_HUGE_LOSS = 1e3
_CHECK_LABELS = "Check that the labels belong to the inputs"


@rule(
    "The learning rate is too high",
    explains=(*(each.code for each in _DAMAGE), "inputs_scatter", "stalled"),
    forecast=False,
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

    def hit(severity: Severity, layer: int | None, evidence: str) -> Hit | None:
        at_start = (damage.check(start) for damage in _DAMAGE)
        if any(found and found.severity == "fault" for found in at_start):
            return None  # no rate would have done
        return Hit(severity, layer, evidence, lambda: lower_rate(session, text), hidden)

    if progress.has_diverged(session, now):
        steps = counted(session.diverged_at or now.step, "step")
        return hit("fault", None, f"The loss was finite at the start, and blew up within {steps}.")
    learned, early = progress.has_learned(session, now), now.step < progress.patience(session)
    # Hard attention is the one harm that a falling loss does not rule out.
    for damage in [attention.attention_logits] if learned else _DAMAGE:
        found = damage.check(reading)
        # Sound transformers pass through milder states in their first steps.
        if not found or (early and found.severity != "fault") or damage.check(start):
            continue
        evidence = f"Training did this, not the start: {damage.title.lower()}."
        return hit(
            "warning" if early and damage.forecast else found.severity, found.layer, evidence
        )
    if learned or early:
        return None
    if first_loss and first_loss > 0 and (now.last_loss or 0) > _LOSS_RISE * first_loss:
        return hit(
            "warning",
            None,
            f"The loss has risen from {number(first_loss)} to {number(now.last_loss)}.",
        )
    update = largest(now.update) or 0
    if update > _LARGE_UPDATE and progress.has_stalled(session, now):
        layer = now.update.index(update)
        return hit(
            "warning",
            layer,
            f"One step changes the weights of {reading.name(layer)} by {percent(update)}.",
        )
    return None


@rule("The learning rate is too low", explains=("stalled",), forecast=False)
def rate_too_low(reading: Reading) -> Hit | None:
    """Training has stalled, and its steps hardly move the weights."""
    session, update = reading.session, largest(reading.now.update)
    if update is None or update >= _SMALL_UPDATE or not progress.has_stalled(session, reading.now):
        return None
    evidence = (
        f"One step changes no layer's weights by more than {number(update, 2)} of their size."
    )
    return Hit("warning", None, evidence, lambda: raise_rate(session))


@rule("It has not learned", forecast=False)
def stalled(reading: Reading) -> Hit | None:
    """After 100 steps or more, it is no better than a constant prediction or than at its start."""
    session, now = reading.session, reading.now
    if not progress.has_stalled(session, now):
        return None
    after, baseline = f"After {counted(now.step, 'step')}", progress.constant_accuracy(session)

    def remedy() -> Remedy:
        if built_in_config(session):
            return lower_rate(session, f"{_CHECK_LABELS}, or try a lower learning rate.")
        return Remedy(f"{_CHECK_LABELS}, then try a rate ten times lower, and ten times higher.")

    if now.accuracy is not None and baseline is not None:
        evidence = (
            f"{after} the accuracy is {percent(now.accuracy)}, and a constant prediction gets"
            f" {percent(baseline)}."
        )
        return Hit("fault", None, evidence, remedy)
    loss = f"the loss is {number(now.last_loss)}, from {number(session.first_loss)}"
    if progress.predicts_a_constant(now):
        return Hit("fault", None, f"{after} {loss}, and every input gets the same output.", remedy)
    # The model may have been good to begin with.
    return Hit("warning", None, f"{after} {loss}.", remedy)
