"""Units that have stopped responding."""

from critlab.diagnose.remedies import Remedy, built_in_config, redraw, rescale
from critlab.diagnose.rules.rule import NO_PROGRESS, NO_SIGNAL, Hit, Reading, first_where, rule
from critlab.formatting import percent
from critlab.session.records import Severity

_MOSTLY_DEAD, _ALL_BUT_DEAD = 0.9, 0.995
_MOSTLY_FLAT, _ALL_BUT_FLAT = 0.8, 0.9
_FEWEST_INPUTS = 32  # with fewer, a sparse layer passes for a dead one


@rule("Units are dead", explains=NO_PROGRESS, forecast=False)
def dead_units(reading: Reading) -> Hit | None:
    """Nearly all of a layer's rectifiers are off for every input."""
    session, now, trunk = reading.session, reading.now, set(reading.trunk)
    enough = (now.observed_inputs or 0) >= _FEWEST_INPUTS
    shares = [*(now.dead or [None] * len(session.layers)), now.dead_head]
    found: list[Hit] = []
    for index, share in enumerate(shares):
        is_head = index == len(session.layers)
        passes_all = is_head or index in trunk
        # A branch that starts at zero has nothing to turn its units on, and is meant so.
        if share is None or (not passes_all and now.weight and now.weight[index] == 0):
            continue
        if share < (_MOSTLY_DEAD if passes_all and enough else _ALL_BUT_DEAD):
            continue
        blocks = share == 1 and not (now.variation_output if is_head else now.chi[index])
        where = "the head" if is_head else reading.name(index)
        evidence = f"{percent(share)} of the units of {where} are off for every input"
        found.append(
            Hit(
                "fault" if blocks else "warning",
                None if is_head else index,
                evidence + (", so nothing passes it." if blocks else "."),
                lambda: redraw(session, "Start the biases at zero and the weights at He's scale."),
                ("rate_too_low", *NO_SIGNAL) if blocks else (),
            )
        )
        if blocks:
            return found[-1]
    return next(iter(found), None)


@rule("Units are saturated", explains=("exploding", "inputs_scatter", *NO_PROGRESS))
def saturation(reading: Reading) -> Hit | None:
    """Most of a bounded activation's values are at a bound, where it is flat."""
    session, now = reading.session, reading.now
    layer = first_where(now.saturated, lambda share: share >= _MOSTLY_FLAT)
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

    flat = sum(share is not None and share >= _ALL_BUT_FLAT for share in now.saturated)
    severity: Severity = "fault" if flat > max(1, len(now.saturated) / 2) else "warning"
    return Hit(severity, layer, evidence, remedy, NO_SIGNAL if blocked else ())
