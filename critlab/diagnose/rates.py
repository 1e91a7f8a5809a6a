"""What the trace of the learning rate says about its schedule, up to some step."""

from bisect import bisect_right
from typing import NamedTuple

from critlab.session.records import Session
from critlab.session.traces import RATE

_FULL = 0.95  # of the peak
_DECAYED = 0.8
_STILL_RISING = 0.85  # the share of the steps so far that a warm-up has taken


class Rates(NamedTuple):
    now: float
    peak: float
    warm_up: int  # the steps that it took to come near that peak
    is_rising: bool

    @property
    def has_decayed(self) -> bool:
        return self.now < _DECAYED * self.peak


def rates_at(session: Session, step: int) -> Rates | None:
    """None where the rate was not traced. A built-in run's is constant."""
    trace = session.traces.get(RATE, [])
    so_far = trace[: bisect_right(trace, step, key=lambda each: each.first)]
    known = [(each.first, each.low) for each in so_far if each.low is not None]
    if not known:
        return None
    peak = max(rate for _, rate in known)
    reached = next((at for at, rate in known if rate >= _FULL * peak), known[0][0])
    warm_up = reached - known[0][0]
    return Rates(known[-1][1], peak, warm_up, warm_up > _STILL_RISING * step)
