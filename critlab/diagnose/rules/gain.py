"""A gain or a signal that leaves the range in which networks train."""

from critlab.activations import NORM_EPSILON
from critlab.diagnose.limits import Limit
from critlab.diagnose.remedies import Remedy, rescale
from critlab.diagnose.rules.rule import NO_PROGRESS, Hit, Reading, last_run, rule, worst
from critlab.formatting import number
from critlab.session.derived import normalised_layers
from critlab.session.measures import last_known

# Chaos that batch norms cause fades in the first steps, the sooner where each weight sees many
# positions. And skips carry a signal past chaos of any kind.
CONVOLUTION_ALLOWANCE, SKIP_ALLOWANCE = 10, 100
_CARRIED_GEOMETRY = 0.1  # by CKA
_BOUNDED = 10  # a mean square that a sine, a tanh or a norm stays under
_LARGEST_FIRST_STEP = 1e4  # up to this factor, a first layer only sets the signal's unit
_DROWNED = 1e-7  # a small signal can grow back, but not from under biases this much larger
# Adam soon regrows a few small layers whose signal is intact. One or two rows that lose that much
# hide many layers inside them.
_FEW_LAYERS, _INTACT, _REGROWN = range(3, 9), 1e-3, 1e-23
_MISLEADING = ("inputs_merge", "rate_too_low")


@rule("The gain vanishes", explains=("dead_units", *NO_PROGRESS))
def vanishing(reading: Reading) -> Hit | None:
    """Changes of the input die out on their way through the layers.

    Limits: Net gain: 5e-7, 1e-11. A fault sooner if `variation` is under 1e-7, and only from 1e-23
    in 3 to 8 layers whose signal is intact.
    """
    session, gains, limit = reading.session, list(reading.net_gains), reading.limits.vanishing
    if not gains or reading.has_side_path:
        return None
    last = len(gains) - 1
    if last < normalised_layers(session) and (q := reading.now.q[last]):
        gains[last] *= q / (q + NORM_EPSILON)  # a norm cannot enlarge what is below its epsilon
    if not (severity := limit.severity(gains[last])):
        return None
    variation = last_known(reading.now.variation)
    if len(gains) in _FEW_LAYERS and (variation or 0) > _INTACT and gains[last] > _REGROWN:
        severity = "warning"
    evidence = f"The net gain falls to {_course(reading, gains)}."
    if gains[last] == 0:
        evidence = f"No change of the input gets past {reading.name(gains.index(0))}."
    elif severity == "fault":
        evidence += f" Networks seldom train below {number(limit.fault, 1)}."
    elif variation is not None and variation < _DROWNED:
        severity = "fault"
        evidence += f" What differs between inputs is only {number(variation, 1)} of the signal."
    else:
        evidence += " Adam often copes with that, and plain SGD seldom does."
    layer = last_run(gains, limit.severity)
    hidden = (*_MISLEADING, "inputs_scatter")
    return Hit(severity, layer, evidence, lambda: rescale(session), hidden)


@rule(
    "The gain explodes",
    explains=("inputs_scatter", "attention_logits", "not_finite", "dead_units", *NO_PROGRESS),
)
def exploding(reading: Reading) -> Hit | None:
    """Changes of the input outgrow the signal, or both grow together far past unit size.

    Limits: See [below](#the-limits-of-exploding).
    """
    return worst(_growth(reading), _chaos(reading))


def _growth(reading: Reading) -> Hit | None:
    session, now, limits = reading.session, reading.now, reading.limits
    sizes = [q for q in now.q[: len(reading.net_gains)] if q is not None]
    if not sizes:
        return None
    # A norm that follows takes out any size, unless float32 gives out first.
    forgiven = len(sizes) <= normalised_layers(session) and not now.range_fault
    size = 0 if forgiven else sizes[-1]
    if now.q_output is not None:  # without the offset that all inputs share, as logits may have
        size = now.q_output * (now.variation_output or 0)
    limit = limits.growth if session.structure.gives_scores else limits.growth_of_values
    severity, peak = limit.severity(size), max(sizes)
    # Whatever squashes it later, each branch that adds to such a signal is far off its scale.
    unit = min(max(1, sizes[0]), _LARGEST_FIRST_STEP * max(1, now.q_input or 0))
    if severity != "fault" and (inside := limits.inner_growth.severity(peak / unit)):
        severity, limit = inside, limits.inner_growth
    if not severity:
        return None
    if peak < _BOUNDED * max(1, now.q_input or 0) or (
        forgiven and limit is not limits.inner_growth
    ):
        evidence = f"The output's mean square is {number(now.q_output or peak)}."
        text = (
            "Start the head's weights smaller. If the model is trained and its targets are that"
            " large, nothing is wrong."
        )
        return Hit(severity, None, evidence, lambda: Remedy(text))
    top = sizes.index(peak)
    evidence = (
        f"The signal's mean square grows from {number(now.q_input)} to {number(peak)} by"
        f" {reading.name(top)}, with a net gain of {number(reading.net_gains[top], 2)}."
    )
    layer = last_run(sizes[: top + 1], lambda q: q > limit.warning)
    return Hit(severity, layer, evidence, lambda: rescale(session), _MISLEADING)


def _chaos(reading: Reading) -> Hit | None:
    gains, limit = relative_gains(reading), chaos_limit(reading)
    if not gains or not (severity := limit.severity(gains[-1])):
        return None
    # A symptom can make a warning a fault, so a warning names the limit that it has passed.
    doubt = f"are in doubt above {number(limit.warning, 1)}, and " * (severity == "warning")
    evidence = (
        f"Relative to the signal, the gain grows to {_course(reading, gains)}. Networks built like"
        f" this {doubt}seldom train above {number(limit.fault, 1)}."
    )
    layer = last_run(gains, limit.severity)
    return Hit(severity, layer, evidence, lambda: rescale(reading.session), _MISLEADING)


def relative_gains(reading: Reading) -> list[float]:
    """The gain over the signal's own growth, which says how fast nearby inputs part.

    A first layer that keeps its output bounded, as a SIREN's does, only sets the input's unit.
    """
    now = reading.now
    pairs = zip(reading.gains, now.q, strict=False)
    gains = [gain * (now.q_input or 0) / q if q else 0.0 for gain, q in pairs]
    if gains and reading.session.structure.input_stage and (now.q[0] or 0) < _BOUNDED:
        return [gain / max(1, gains[0]) for gain in gains]
    return gains


def chaos_limit(reading: Reading) -> Limit:
    structure, limit = reading.session.structure, reading.limits.chaos
    by_batch = structure.mixing == "batch_norm"
    if by_batch:
        limit = reading.limits.chaos_by_batch_norm
        if structure.convolutional:
            limit = limit.times(CONVOLUTION_ALLOWANCE)
    # Where norms stand on the skips too, the geometry shows that nothing gets past them.
    carried = by_batch or (last_known(reading.now.cka) or 1) > _CARRIED_GEOMETRY
    # A bottleneck without a skip is three layers here, and one with a skip is one.
    enough = len(reading.session.layers) * (1 / 4 if structure.convolutional else 3 / 4)
    bypassed = carried and len(structure.skips) >= enough
    return limit.times(SKIP_ALLOWANCE) if bypassed else limit


def _course(reading: Reading, gains: list[float]) -> str:
    end = f"{number(gains[-1], 2)} by {reading.name(len(gains) - 1)}"
    if len(gains) == 1:
        return end
    return f"{end}, a factor of {number(gains[-1] ** (1 / len(gains)), 2)} a layer"
