"""Weights that are zero, or all the same."""

from itertools import pairwise

from critlab.diagnose.remedies import Remedy, redraw
from critlab.diagnose.rules.rule import NO_PROGRESS, NO_SIGNAL, Hit, Reading, rule
from critlab.formatting import listed
from critlab.session.records import Severity

_DRAW = "Start them from random values, such as He's or Xavier's."


@rule("Weights are all alike", explains=NO_PROGRESS)
def equal_weights(reading: Reading) -> Hit | None:
    """Layers in a row start with all their weights the same, so their units never come apart.

    Limits: A fault unless a skip goes around them.
    """
    spreads = [
        *(reading.now.weight_spread or [None] * len(reading.now.chi)),
        reading.now.weight_spread_head,
    ]
    alike = [index for index, pair in enumerate(pairwise(spreads)) if pair == (0, 0)]
    if not alike:
        return None
    skips = reading.session.structure.skips
    unbypassed = [index for index in alike if index not in skips and index + 1 not in skips]
    layer = (unbypassed or alike)[0]
    evidence = (
        f"All weights of {reading.name(layer)} are the same, as are those after it, so its units"
        " get the same gradient and stay copies of each other."
    )
    severity: Severity = "fault" if unbypassed or reading.now.variation_input == 0 else "warning"
    hidden = (
        *NO_SIGNAL,
        "equal_inputs",
        "exploding",
        "saturation",
        "dead_units",
        "attention_logits",
    )
    return Hit(severity, layer, evidence, lambda: redraw(reading.session, _DRAW), hidden)


@rule("Weights are all zero", explains=NO_PROGRESS)
def zero_weights(reading: Reading) -> Hit | None:
    """A layer that the whole signal must pass has zero weights. A zero residual branch is fine.

    Limits: A fault where they block each other's gradient. A warning if no weight is left.
    """
    session, now = reading.session, reading.now
    zeros = [i for i in reading.trunk if now.weight and now.weight[i] == 0 and now.chi[i] == 0]
    names = [reading.name(index) for index in zeros]
    if session.structure.embedded and now.q_input == 0:
        names.insert(0, "the embeddings")
    if not names:
        return _all_behind_skips(reading)
    first = next(iter(zeros), 0)
    if now.weight_head == 0:
        names.append("the head")
    evidence = f"The weights of {listed(names)} are all zero"

    def remedy() -> Remedy:
        return redraw(session, _DRAW)

    hidden = ("dead_units", "rate_too_low", *NO_SIGNAL)
    if len(names) > 1:
        why = "each keeps the gradient from the other, and their units stay alike"
        return Hit("fault", first, f"{evidence}: {why}.", remedy, hidden)
    if now.dead and any(now.dead[index] == 1 for index in reading.trunk if index >= first):
        why = "the rectifier after them is off, so they get no gradient"
        return Hit("fault", first, f"{evidence}, and {why}.", remedy, hidden)
    if first < len(session.layers) - 1 or not zeros:
        why = "Training can move them, but the layers after them cannot be judged until it has."
        return Hit("warning", first, f"{evidence}. {why}", remedy, hidden, is_final=True)
    return Hit("note", first, f"{evidence}. Training can move them.", remedy, hidden, is_final=True)


def _all_behind_skips(reading: Reading) -> Hit | None:
    now = reading.now
    if now.weight_head != 0 or not now.weight or any(each != 0 for each in now.weight):
        return None
    evidence = (
        "The weights of every branch and of the head are all zero. Two such layers in a row keep"
        " the gradient from each other."
    )
    return Hit("warning", 0, evidence, lambda: redraw(reading.session, _DRAW))
