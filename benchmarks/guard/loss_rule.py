"""The baseline that a guard must beat: alarms from the loss alone.

Each test is a number at every step, from the losses so far, that is high when something is wrong.
The alarm sounds at the first loss that is not finite, or when a test passes its limit.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Limits = Mapping[str, float]
DEADLINES = (30, 55, 100, 200)  # steps from which a run is asked to have made progress
TINY = 1e-12


def running(reduce, values: np.ndarray, window: int) -> np.ndarray:
    """`reduce` of the last `window` values at each step, and NaN until there are so many."""
    result = np.full(len(values), np.nan)
    if len(values) >= window:
        result[window - 1 :] = reduce(sliding_window_view(values, window), axis=1)
    return result


def tests(losses: Sequence[float]) -> dict[str, np.ndarray]:
    """Each test, up to the first loss that is not finite. It is NaN where it cannot yet be told."""
    loss = np.array(list(takewhile(math.isfinite, losses)), float) + TINY
    if not len(loss):
        return {}
    quick, slow = running(np.median, loss, 7), running(np.mean, loss, 25)
    usual = np.roll(running(np.median, loss, 25), 1)
    noise = np.roll(running(np.std, loss, 25), 1) + TINY
    usual[0] = noise[0] = np.nan
    best = np.fmin.accumulate(slow)
    found = {
        "spike": loss / usual,
        "spike_in_deviations": (loss - usual) / noise,
        "above_start": loss / loss[0],
        "stays_above_start": quick / loss[0],
        "quick_rise": (quick - best) / loss[0],
        "slow_rise": (slow - best) / loss[0],
        "rise_over_best": slow / best,
        "flat": -noise / usual,  # a network that ignores its input has the same loss on any batch
    }
    for deadline in DEADLINES:
        due = np.arange(len(loss)) >= deadline
        found[f"no_progress_by_{deadline}"] = np.where(due, slow / loss[0], np.nan)
    return found


def alarm(losses: Sequence[float], found: Mapping[str, np.ndarray], limits: Limits) -> int | None:
    passed = [~np.isfinite(losses), *(found[name] > limits[name] for name in found.keys() & limits)]
    return min((int(steps.argmax()) for steps in passed if steps.any()), default=None)


def first_alarm(losses: Sequence[float], limits: Limits) -> int | None:
    """The index of the first loss that sounds the alarm."""
    return alarm(losses, tests(losses), limits)


def fit(
    curves_with_outcomes: Iterable[tuple[Sequence[float], str]], false_alarm_share: float
) -> dict[str, float]:
    """The most sensitive limits that alarm on at most this share of the healthy curves.

    Each limit is the test's highest value on the healthy curves that must stay quiet. Those that
    need not are chosen one at a time, to flag the most doomed runs, and then to flag them soonest.
    """
    peaks, doomed = [], []
    for losses, outcome in curves_with_outcomes:
        found = tests(losses)
        if outcome == "healthy":
            peaks.append({name: np.fmax.reduce(v, initial=-np.inf) for name, v in found.items()})
        else:
            doomed.append((losses, found))
    if not peaks or not 0 <= false_alarm_share < 1:
        raise ValueError("fitting needs healthy curves, and a share from 0 up to but not 1")

    def limits(quiet: list[dict[str, float]]) -> dict[str, float]:
        return {name: float(max(peak[name] for peak in quiet)) for name in quiet[0]}

    def cost(quiet: list[dict[str, float]]) -> tuple[int, int]:
        trial = limits(quiet)
        alarms = [alarm(losses, found, trial) for losses, found in doomed]
        return alarms.count(None), sum(step or 0 for step in alarms)

    for _ in range(int(false_alarm_share * len(peaks) + 1e-9)):
        peaks = min((peaks[:i] + peaks[i + 1 :] for i in range(len(peaks))), key=cost)
    return limits(peaks)
