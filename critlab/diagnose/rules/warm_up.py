"""A collapse in the first steps, which a warm-up avoids."""

from critlab.diagnose import progress
from critlab.diagnose.remedies import (
    rerun,
)
from critlab.diagnose.rules.rule import NO_PROGRESS, NO_SIGNAL, Hit, Reading, first_where, rule
from critlab.diagnose.rules.training import NO_WARM_UP, weights_grew
from critlab.formatting import number, percent
from critlab.session.measures import last_known
from critlab.session.records import Severity

_MERGED, _FALLEN = 0.03, 0.1  # 1 less the cosine, and as a share of that at the start
_WIPED_OUT = 1e-3  # of the variation at the start
_FIRST_DIP = 35  # steps for which the tokens of a sound run may merge
_LONG_WARM_UP = 1000  # steps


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
    if not rates or rates.warm_up >= NO_WARM_UP or weights_grew(reading):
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
