"""Scalars of every step, in bins that keep the extremes and widen as the run grows.

A step's bin depends on that step alone, so a trace is only ever added to at its end. A million
steps take 1,800 bins.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence

from critlab.session.records import Bin, Session

LOSS, RATE, GRADIENT_NORM = "loss", "lr", "grad_norm"
_EXACT_BITS = 8  # each of the first 256 steps has a bin, and every doubling adds 128
_LARGEST = 1e280  # so that no total overflows


def extend(trace: list[Bin], steps: Sequence[int], values: Sequence[float]) -> None:
    """`steps` never fall, and start no earlier than the trace ends."""
    start = 0
    while start < len(steps):
        end = _end_of_bin(steps[start])
        if not trace or _end_of_bin(trace[-1].last) != end:
            trace.append(Bin(steps[start], steps[start]))
        stop = bisect_left(steps, end, start)
        _fill(trace[-1], values[start:stop])
        trace[-1].last, start = steps[stop - 1], stop


def cut(trace: list[Bin], step: int) -> None:
    """Drop every bin that reaches past `step`."""
    del trace[bisect_left(trace, step + 1, key=lambda each: each.last) :]


def last_step(session: Session) -> int:
    """That anything was recorded for."""
    readings = filter(None, (*session.snapshots[-1:], session.light_reading))
    traced = (trace[-1].last for trace in session.traces.values() if trace)
    return max([0, *(reading.step for reading in readings), *traced])


def latest(trace: list[Bin] | None) -> float | None:
    return trace[-1].mean if trace else None


def _end_of_bin(step: int) -> int:
    shift = max(0, step.bit_length() - _EXACT_BITS)
    return ((step >> shift) + 1) << shift


def _fill(into: Bin, values: Sequence[float]) -> None:
    finite = [value for value in values if abs(value) < _LARGEST]
    into.not_finite += len(values) - len(finite)
    if finite:
        into.count += len(finite)
        into.total += math.fsum(finite)
        into.low = min(finite if into.low is None else [into.low, *finite])
        into.high = max(finite if into.high is None else [into.high, *finite])
