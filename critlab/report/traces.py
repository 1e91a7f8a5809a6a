"""Reading the traces of a session, for every way of showing them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise

from critlab.formatting import MISSING, number, printable
from critlab.session.records import Bin, Session
from critlab.session.traces import GRADIENT_NORM, LOSS, RATE

TITLES = {LOSS: "Loss", GRADIENT_NORM: "Gradient norm", RATE: "Learning rate"}
NOT_FINITE = "NaN"  # stands for the infinities too

_LOG_FROM = 30  # times between the lowest and the highest value
_FINAL_STEPS = 20


def trace_names(*sessions: Session) -> list[str]:
    """critlab's own, then the user's in the order that they came."""
    names = dict.fromkeys(name for s in sessions for name, trace in s.traces.items() if trace)
    return [*(name for name in TITLES if name in names), *(n for n in names if n not in TITLES)]


def trace_title(name: str) -> str:
    return TITLES.get(name) or printable(name)


def merged(bins: Sequence[Bin]) -> Bin:
    """One or more bins as one."""
    if len(bins) == 1:
        return bins[0]
    return Bin(
        bins[0].first,
        bins[-1].last,
        sum(each.not_finite for each in bins),
        sum(each.count for each in bins),
        sum(each.total for each in bins),
        min((each.low for each in bins if each.low is not None), default=None),
        max((each.high for each in bins if each.high is not None), default=None),
    )


def coarsened(trace: Sequence[Bin], edges: Iterable[float]) -> list[Bin]:
    """The bins that begin between two of these rising steps are merged, so no spike is lost."""
    cuts = [0, *(bisect_left(trace, edge, key=lambda each: each.first) for edge in edges)]
    return [merged(trace[a:b]) for a, b in pairwise([*cuts, len(trace)]) if a < b]


def bin_by(session: Session, name: str, step: int) -> Bin | None:
    """The latest that had begun by that step."""
    trace = session.traces.get(name, [])
    after = bisect_right(trace, step, key=lambda each: each.first)
    return trace[after - 1] if after else None


def final_loss(session: Session) -> float | None:
    """The mean over the last 20 steps, or as few more as the bins allow: one batch's is noisy."""
    trace = session.traces.get(LOSS)
    if not trace or not trace[-1].count:
        return None
    return merged([each for each in trace if each.last > trace[-1].last - _FINAL_STEPS]).mean


def middle(each: Bin) -> float:
    return (each.first + each.last) / 2


def value_text(each: Bin | None) -> str:
    if each is None:
        return MISSING
    return number(each.mean) if each.count else NOT_FINITE


def suits_log(name: str, whole: Bin) -> bool:
    """A rate's schedule is known by its shape on a linear axis, and so is a count."""
    if name not in (LOSS, GRADIENT_NORM) or whole.low is None or whole.high is None:
        return False
    # A dead network's gradient is 0, which lies at the bottom of a log axis.
    return whole.low >= 0 and whole.high > _LOG_FROM * whole.low
