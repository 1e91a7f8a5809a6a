"""Units that have stopped responding, or that are mostly dropped."""

from critlab.diagnose.progress import has_stalled
from critlab.diagnose.remedies import Remedy, built_in_config, lower_rate, redraw, rescale
from critlab.diagnose.rules.rule import (
    NO_PROGRESS,
    NO_SIGNAL,
    Hit,
    Reading,
    first_where,
    rule,
    worst,
)
from critlab.formatting import number, percent
from critlab.session.records import Values

_MOSTLY_DEAD, _ALL_BUT_DEAD = 0.9, 0.995
_DIED = 0.2  # of a layer, since the start
_MOSTLY_FLAT = 0.8


@rule("Units are dead", explains=NO_PROGRESS, forecast=False, light=True)
def dead_units(reading: Reading) -> Hit | None:
    """Nearly all of a layer's rectifiers are off for every input.

    Limits: 90% of a layer; a fault if nothing passes.
    """
    now = reading.now
    shares = [*(now.dead or [None] * len(reading.session.layers)), now.dead_head]
    suspects = [(i, share) for i, share in enumerate(shares) if (share or 0) >= _MOSTLY_DEAD]
    found = worst(*(_dead_layer(reading, index, share) for index, share in suspects))
    if reading.start is reading or dead_units.check(reading.start):
        return found
    if found and found.severity == "fault":
        return found._replace(remedy=lambda: _revive(reading), in_training=True)
    return _dying(reading, shares)


def _dying(reading: Reading, shares: Values) -> Hit | None:
    """Sound networks lose most of a layer too, so the loss must show the harm."""
    session, now, first = reading.session, reading.now, reading.start.now
    harmed = reading.is_set_back(reading.limits.setback) or has_stalled(session, now)
    before = [*(first.dead or [None] * len(session.layers)), first.dead_head]
    dying = {
        index: share
        for index, (share, then) in enumerate(zip(shares, before, strict=True))
        if share is not None
        and share >= max(reading.limit(reading.limits.dying), (then or 0) + _DIED)
        if index not in session.structure.skips
    }
    if not dying or not harmed:
        return None
    index = max(dying, key=dying.__getitem__)
    layer, where = _place(reading, index)
    evidence = (
        f"{percent(dying[index])} of the units of {where} are off for every input, up from"
        f" {percent(before[index] or 0)}."
    )
    return Hit("warning", layer, evidence, lambda: _revive(reading), in_training=True)


def _revive(reading: Reading) -> Remedy:
    text = "Go back to earlier weights, with a lower learning rate or leaky rectifiers."
    session = reading.session
    return lower_rate(session, "Lower the learning rate." if session.is_run else text)


def _place(reading: Reading, index: int) -> tuple[int | None, str]:
    is_head = index == len(reading.session.layers)
    return (None, "the head") if is_head else (index, reading.name(index))


def _dead_layer(reading: Reading, index: int, share: float) -> Hit | None:
    session, now = reading.session, reading.now
    is_head, bypassed = index == len(session.layers), index in session.structure.skips
    # A branch that starts at zero has nothing to turn its units on, and is meant so.
    if bypassed and now.weight and now.weight[index] == 0:
        return None
    if share < _ALL_BUT_DEAD and (bypassed or reading.has_few_inputs):
        return None
    layer, where = _place(reading, index)
    evidence = f"{percent(share)} of the units of {where} are off for every input"

    def remedy() -> Remedy:
        return redraw(session, "Start the biases at zero and the weights at He's scale.")

    passing = now.chi[index] if now.chi and not is_head else now.variation_output
    blocks = share == 1 and not passing
    if blocks and not reading.has_side_path:
        hidden = ("rate_too_low", *NO_SIGNAL)
        return Hit("fault", layer, f"{evidence}, so nothing passes it.", remedy, hidden)
    return Hit("warning", layer, f"{evidence}.", remedy)


@rule("Units are saturated", explains=("exploding", "inputs_scatter", *NO_PROGRESS))
def saturation(reading: Reading) -> Hit | None:
    """Most of a bounded activation's values are at a bound, where it is flat.

    Limits: 80% of a layer. It takes the severity of what it causes.
    """
    session, now = reading.session, reading.now
    # A trained model's sigmoid output is meant to saturate.
    shares = now.saturated[
        : reading.depth
        if session.structure.has_head
        else min(reading.depth, len(now.saturated) - 1)
    ]
    layer = first_where(shares, lambda share: share >= _MOSTLY_FLAT)
    if layer is None:
        return None
    evidence = (
        f"{percent(now.saturated[layer])} of the values in {reading.name(layer)} are at a bound of"
        " its activation, where it is flat."
    )
    blocked = (
        now.saturated[layer] == 1
        and bool(reading.gains)
        and reading.gains[-1] < reading.limits.vanishing.warning
    )

    def remedy() -> Remedy:
        config = built_in_config(session)
        if blocked or (config and config.sigma_b2 > config.sigma_w2):
            return redraw(session, "Start the biases at zero and the weights smaller.")
        return rescale(session)

    # Trained units and gates often saturate. It counts by the harm that it explains.
    return Hit("note", layer, evidence, remedy, NO_SIGNAL if blocked else ())


@rule("Dropout drowns the signal", explains=("inputs_scatter", "exploding", *NO_PROGRESS))
def heavy_dropout(reading: Reading) -> Hit | None:
    """Dropouts in a row leave far more noise than signal.

    Limits: The product of the kept shares: 0.05, 0.002. Only a warning among convolutions.
    """
    structure = reading.session.structure
    if not (severity := reading.limits.undropped.severity(structure.undropped)):
        return None
    evidence = (
        "The shares that the dropouts keep multiply to"
        f" {number(structure.undropped, 2)}, and no skip goes around them."
    )
    remedy = Remedy("Use fewer dropouts or lower rates. A rate is the share that is dropped.")
    # A convolution averages the noise over its positions.
    severity = "warning" if structure.convolutional else severity
    return Hit(severity, None, evidence, lambda: remedy)
