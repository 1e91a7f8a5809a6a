"""Values that are not finite, or that soon will not be."""

from critlab.diagnose.progress import has_diverged
from critlab.diagnose.remedies import Remedy, redraw
from critlab.diagnose.rules.rule import NO_PROGRESS, NO_SIGNAL, Hit, Reading, first_where, rule
from critlab.formatting import number
from critlab.session.records import Severity, Snapshot

_FLOAT16 = 65_504
_ABSURD = 1e8  # a value that no change of precision will mend
_HIDDEN = (*NO_SIGNAL, "rate_too_low", "stalled")
_LOOK = "Go back to finite weights, and look there for a log, a root or a division that meets 0."


@rule("Values outgrow float16", explains=NO_PROGRESS, forecast=False, light=True)
def overflow(reading: Reading) -> Hit | None:
    """Training runs in float16, and a layer's values come near the largest that it holds.

    Limits: 20,000, of 65,504. A fault once the loss is not finite.
    """
    before = last_sound(reading)
    now, limit = before or reading.now, reading.limits.float16_peak / reading.slack("overflow")
    peaks = [*(now.peak or [None] * len(reading.session.layers)), now.peak_head]
    layer = first_where(peaks, lambda peak: peak >= limit)
    # A first step that overflows leaves no gradient to tell the precision by.
    if not now.half_precision and not (before and before.step <= 1):
        return None
    if layer is not None and (peaks[layer] or 0) < _ABSURD:
        found = f"reaches {number(peaks[layer])}"
    elif now.half_precision and now.range_fault and now.range_fault.kind == "overflow":
        layer, found = now.range_fault.layer, "gives a NaN or an infinity"
    else:
        return None
    is_head = layer == len(reading.session.layers)
    where = "The head" if is_head else reading.name(layer)
    evidence = f"{where} {found}, and float16 ends at {_FLOAT16:,}."
    if before:
        evidence = f"{_when(reading, before)} {evidence}"
    remedy = Remedy("Train in bfloat16 or float32, or make what enters that layer smaller.")
    severity: Severity = "fault" if before or now.range_fault else "warning"
    hidden = ("not_finite", "input_scale", *_HIDDEN)
    return Hit(
        severity, None if is_head else layer, evidence, lambda: remedy, hidden, in_training=True
    )


@rule("A value is not finite", explains=NO_PROGRESS, forecast=False, light=True)
def not_finite(reading: Reading) -> Hit | None:
    """The first layer that gives a NaN or an infinity.

    Limits: A fault.
    """
    session, before = reading.session, last_sound(reading)
    layer, evidence = _first_broken(reading, before or reading.now)
    if before and not evidence:
        found = "Every layer was finite on the probe inputs"
        evidence = f"{_when(reading, before)} {found} at step {before.step:,}."
        remedy = Remedy(
            "Look for a NaN in that step's batch, and in the loss for a log, a root or a division"
            " that meets 0."
        )
        return Hit("fault", None, evidence, lambda: remedy, _HIDDEN, in_training=True)
    if not evidence:
        return None
    if before:
        evidence = f"At step {before.step:,}, {evidence}"

    def look() -> Remedy:
        return redraw(session, _LOOK) if session.origin == "built_in" else Remedy(_LOOK)

    return Hit("fault", layer, evidence, look, _HIDDEN, in_training=True)


def last_sound(reading: Reading) -> Snapshot | None:
    """While a NaN stands, the last reading from before it could reach the weights."""
    session, now = reading.session, reading.now
    before = session.before_nan
    if not before or now.step < before.step:
        return None
    is_broken = now.range_fault is not None and now.range_fault.kind == "overflow"
    return before if is_broken or has_diverged(session, now) else None


def _first_broken(reading: Reading, now: Snapshot) -> tuple[int | None, str]:
    fault = now.range_fault
    if fault and fault.kind == "gradient":
        name = reading.name(fault.layer)
        return fault.layer, f"the gradient stopped being finite on its way back, in {name}."
    if fault and fault.kind == "overflow":
        in_value = now.q[fault.layer] is None
        part = "gives a NaN or an infinity" if in_value else "has a derivative that is not finite"
        return fault.layer, f"{reading.name(fault.layer)} is the first layer that {part}."
    if not fault and now.singular_values and now.singular_values[0] is None and any(now.chi):
        return None, "The layers are finite, and the head gives a NaN or an infinity."
    return None, ""


def _when(reading: Reading, before: Snapshot) -> str:
    step = reading.session.diverged_at or before.step
    return f"The loss stopped being finite at step {step:,}."
