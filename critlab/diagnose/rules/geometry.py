"""Inputs that can no longer be told apart, or that have lost their likeness."""

from critlab.diagnose.progress import predicts_a_constant
from critlab.diagnose.remedies import Remedy, add_skips, redraw, rescale
from critlab.diagnose.rules.gain import chaos_limit, relative_gains, vanishing
from critlab.diagnose.rules.rule import (
    NO_PROGRESS,
    Hit,
    Reading,
    first_where,
    last_run,
    rule,
    worst,
)
from critlab.formatting import number
from critlab.session.derived import input_size
from critlab.session.records import Severity

_FEW_FEATURES = 32  # a real table this narrow may be as white as noise
_KEPT_GEOMETRY, _LOST_GEOMETRY = 0.35, 0.1  # by CKA
_ALIKE, _FAINT = 0.05, 1e-5  # of the input's variation
_ONE_LINE, _SEVERAL = 1.1, 2  # dimensions
_LOW_GAIN = 0.01
_DEEP = 8  # layers
_NEAR_CHAOS = 3  # a factor below the limit


@rule("Inputs merge", explains=("inputs_scatter", "vanishing", "dead_units", *NO_PROGRESS))
def inputs_merge(reading: Reading) -> Hit | None:
    """Different inputs, or different tokens of one input, have come to look alike.

    Limits: `variation` times CKA: 0.015, 0.007. Between tokens, 1 − cosine: 0.03, 0.01.
    """
    return worst(_inputs(reading), _tokens(reading), _onto_a_line(reading))


def _inputs(reading: Reading) -> Hit | None:
    """Small differences can be enlarged again, but only if they still mirror the inputs'."""
    now = reading.now
    variations, likeness = reading.hidden(now.variation), reading.hidden(now.cka)
    if not likeness or not now.variation_input or reading.has_few_inputs:
        return None
    if reading.session.structure.input_stage:  # it may reshape them by design
        if likeness[0] < _LOST_GEOMETRY:
            return None
        likeness = [cka / likeness[0] for cka in likeness]
    kept = [variation / now.variation_input for variation in variations]
    # A last norm or the head may take the common part out again.
    if not reading.session.structure.has_global_skip:
        kept[-1] = max(kept[-1], (now.variation_output or 0) / now.variation_input)
    if likeness[-1] > _KEPT_GEOMETRY or kept[-1] > _ALIKE:
        return None
    if not (
        severity := reading.limits.merging.severity(kept[-1] * max(likeness[-1], _LOST_GEOMETRY))
    ):
        return None
    if _has_low_gain(reading):
        if kept[-1] > _FAINT or vanishing.check(reading):
            return None
        severity = "warning"
    last = len(kept) - 1
    evidence = (
        f"The cosine between different inputs rises from {now.cosine_input:.2f} to"
        f" {now.cosine[last]:.3f} by {reading.name(last)}, and what still differs is unlike the"
        f" inputs (CKA {max(now.cka[last], 0):.2f})."
    )
    layer = last_run(kept, lambda share: share <= _ALIKE)
    # Real inputs differ in size, which keeps them apart unless a norm takes it out.
    if _is_white_noise(reading) and not reading.session.normalised and kept[-1] > _FAINT:
        evidence += " But the inputs are white noise, which merges sooner than real data."
        remedy = Remedy("Measure it on a batch of real data.")
        return Hit("note", layer, evidence, lambda: remedy, ("inputs_scatter",), is_final=True)
    return Hit(severity, layer, evidence, lambda: add_skips(reading.session), ("inputs_scatter",))


def _is_white_noise(reading: Reading) -> bool:
    """As a dummy batch is. It has no geometry for CKA to follow."""
    size, now = input_size(reading.session), reading.now
    white = 1 / (1 / size + 1 / (now.observed_inputs - 1))  # the dimension of such a sample
    real = size < _FEW_FEATURES or reading.session.structure.embedded
    return not real and bool(now.dimension_input > 0.9 * white)


def _has_low_gain(reading: Reading) -> bool:
    """Then that is why inputs look alike, and it has limits of its own."""
    return not reading.net_gains or reading.net_gains[-1] < _LOW_GAIN


def _tokens(reading: Reading) -> Hit | None:
    """A classifier pools its tokens anyway, but without skips attention soon has no more to do."""
    session, now, limit = reading.session, reading.now, reading.limits.token_merging
    cosines, per_token = now.token_cosine, session.structure.per_token
    if not cosines or cosines[-1] is None or not (severity := limit.severity(1 - cosines[-1])):
        return None
    attending = reading.attention_layers
    if not attending and _has_low_gain(reading):
        return None
    shallow = attending < _DEEP / 2 if attending else len(cosines) < _DEEP
    if per_token and shallow and not predicts_a_constant(now):  # it soon learns to part them
        severity = "warning"
    elif not per_token:
        if severity != "fault" or session.structure.skips or not now.attention_logit:
            return None
        severity = "warning"
    evidence = (
        f"The cosine between the tokens of one input is {cosines[-1]:.3f} at"
        f" {reading.name(len(cosines) - 1)}, so the positions can hardly be told apart."
    )
    layer = first_where(cosines, lambda cosine: limit.severity(1 - cosine))
    return Hit(severity, layer, evidence, lambda: add_skips(session))


def _onto_a_line(reading: Reading) -> Hit | None:
    """In its later layers, a trained model with one output does that by design."""
    now = reading.now
    earlier = now.dimension[: reading.depth // 2]
    layer = first_where(earlier, lambda dimension: 0 < dimension < _ONE_LINE)
    if layer is None or now.dimension_input < _SEVERAL:
        return None
    evidence = (
        f"The inputs differ in {number(now.dimension_input, 2)} directions, and after"
        f" {reading.name(layer)} in only one."
    )

    def remedy() -> Remedy:
        text = "Widen that layer, or if its weights are all alike, draw them at random around 0."
        return redraw(reading.session, text)

    return Hit("warning", layer, evidence, remedy)


@rule("Inputs scatter", explains=NO_PROGRESS)
def inputs_scatter(reading: Reading) -> Hit | None:
    """Inputs that were alike are no longer alike, through chaos or through depth.

    Limits: CKA under 0.1 in a deep plain stack, or under 0.05 near chaos.
    """
    now, gains = reading.now, relative_gains(reading)
    likeness = reading.hidden(now.cka)
    if not gains or not likeness or reading.has_few_inputs:
        return None
    limit = chaos_limit(reading)
    chaotic = gains[-1] > limit.warning / _NEAR_CHAOS
    # Convolutions and skips find the inputs again, and a deep stack with neither may not.
    structure = reading.session.structure
    plain = not structure.skips and not structure.convolutional and len(likeness) > _DEEP
    plain = plain and not _is_white_noise(reading)
    lost_in_depth = plain and likeness[0] > _KEPT_GEOMETRY and likeness[-1] < _LOST_GEOMETRY
    if not lost_in_depth and not (chaotic and likeness[-1] < _LOST_GEOMETRY / 2):
        return None
    layer = last_run(likeness, lambda cka: cka < _LOST_GEOMETRY)
    evidence = (
        f"The likeness to the inputs' geometry (CKA) is under {_LOST_GEOMETRY} from"
        f" {reading.name(layer)} on, and ends at {max(likeness[-1], 0):.2f}."
    )
    # A high gain alone is a doubt, and one that has really lost the inputs is a fault.
    severity: Severity = "fault" if limit.severity(gains[-1]) else "warning"
    remedy = rescale if chaotic else add_skips
    return Hit(severity, layer, evidence, lambda: remedy(reading.session))
