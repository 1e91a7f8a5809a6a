"""The search for the scales of many layers at once, each from its own share of the gain.

Everything is in logarithms. A plain layer sees its scale s and its input's q only as s²q, its
drive. So secants against the drive hold while earlier layers move too, and they predict what each
move does to the gain and the q that enter the next layer.
"""

import math
import statistics
from dataclasses import dataclass, field

from critlab.measure.subject import Trial

_LONGEST_STEP, _FURTHEST = 3.0, 15.0  # on ln(scale)
_SHORTEST_SECANT = 0.05  # on ln(drive): a shorter one is mostly noise
# Slopes of ln(gain) by ln(scale), which is 2 for a homogeneous layer: one that may not reach its
# goal, and the least that is worth a move.
_FLAT, _WORTH = 0.5, 0.02
_WORTH_TO_A_BRANCH = 0.3  # whose miss is of its own share, a small part of the gain
_FAR = 0.5  # on ln(gain)
_SATURATED_Q = 0.01
_MOST_LEADS = 20
_LARGEST = 1e70  # a square whose root is near the end of float32


def ln(value: float) -> float:
    """Infinite where the value is lost. NaN comes from an overflow, so it counts as too large."""
    return -math.inf if value < 1 / _LARGEST else math.log(value) if value < _LARGEST else math.inf


@dataclass
class Search:
    """For one layer's scale."""

    unit: float | None  # the input's q, if the gain here is relative to the signal
    skip: float  # the layer's own gain with its weights at zero
    growth: float | None  # under a full skip, what the branch should multiply that by
    at: float = 0.0  # ln(scale)
    short: bool = False  # no scale reaches the goal
    leads: int = 0  # the trials in which no earlier layer had to move
    _step: float = 0.0
    _reach: float = _LONGEST_STEP
    _slope: float = 2.0  # of the miss, by ln(scale)
    _q_slope: float = 1.0  # of ln(q), by ln(drive)
    _latest: tuple[float, float, float] | None = None  # the drive, and what those two are slopes of
    _own: dict[float, float] = field(default_factory=dict)  # its part of the miss, by ln(scale)

    def advance(self, before: Trial, after: Trial, shift: Trial, tolerance: float) -> Trial:
        """A shift is what the moves so far should do to ln(gain) and ln(q): in, and then out."""
        if self.growth:
            ratio = after.gain / before.gain / self.skip
            miss = ln((ratio - 1) / (self.growth - 1))  # the branch's share follows a power law
            self._learn(miss, 0.0, 0.0)
            # Some take gain away as they grow, as attention does before a norm.
            if self.at > 0 and ratio < 1 / self.growth:
                self.at, self.short = 0.0, True
            self._move(miss, miss, 5 * tolerance)
            change = math.log(self.growth) - ln(ratio) if self._step else 0.0
            return Trial(shift.gain + change, shift.q + change)
        q_in, q_out = (ln(each.q) if math.isfinite(ln(each.q)) else 0.0 for each in (before, after))
        miss = ln(after.gain) + (ln(self.unit) - q_out if self.unit else 0.0)
        if not after.gain and after.q > _SATURATED_Q:  # saturated, so the weights are too large
            miss = math.inf
        own = miss - ln(before.gain)
        self._learn(own, 0.0 if self.skip else q_in, q_out)
        q_shift = 0.0 if self.skip else _clipped(shift.q, _LONGEST_STEP)
        expected = miss + shift.gain + (self._slope / 2 - 1) * q_shift
        self._move(expected, own, tolerance)
        q_shift = self._q_slope * (q_shift + 2 * self._step)
        # What a layer cannot mend is left to later ones.
        left = 0.0 if self._step and self._slope > _FLAT else expected + self._slope * self._step
        return Trial(left - miss + (q_shift if self.unit else 0.0), q_shift)

    def _learn(self, own: float, q_in: float, q_out: float) -> None:
        if self.short and abs(own - self._own.get(self.at, own)) > _FAR:  # its input has changed
            self.short, self._own = False, {}
        self._own[self.at] = own
        if not math.isfinite(own):
            return
        point = q_in + 2 * self.at, own - 2 * self.at, q_out
        if self._latest:
            run, bend, rise = (now - then for now, then in zip(point, self._latest, strict=True))
            if abs(run) < _SHORTEST_SECANT:
                return
            # Noise must not flatten a slope at once, since that makes a long step.
            self._slope = min(max(2 + 2 * bend / run, self._slope / 4), 4)
            self._q_slope = min(max(rise / run, 0), 1)
        self._latest = point

    def _move(self, miss: float, own: float, tolerance: float) -> None:
        previous, self._step = self._step, 0.0
        if self.short or abs(miss) < tolerance:
            return
        if miss * previous > 0:  # it overshot
            self._reach /= 2
        elif abs(previous) == self._reach:
            self._reach = min(2 * self._reach, _LONGEST_STEP)
        step = _clipped(-miss / self._slope, self._reach)
        worth = _WORTH_TO_A_BRANCH if self.growth else _WORTH
        # A tiny branch beside a partial skip is flat too, but only until it has grown.
        stuck = self._slope < worth and not (self.skip and not self.growth and step > 0)
        self.short = stuck or abs(self.at + step) > _FURTHEST or self.leads > _MOST_LEADS
        if self.short:  # the mildest of the scales that came close
            goal = own - miss if math.isfinite(miss) else 0.0
            costs = {at: abs(found - goal) + worth * abs(at) for at, found in self._own.items()}
            self.at = min(costs, key=lambda at: (costs[at], abs(at)))
        else:
            self.at, self._step = self.at + step, step


def advance(searches: dict[int, Search], trials: dict[int, Trial], tolerance: float) -> bool:
    """Whether any has moved. `trials` has what enters each layer."""
    shift, moved, places = Trial(0.0, 0.0), False, list[float]()
    for index, search in searches.items():
        before, after, start = trials[index], trials[index + 1], search.at
        entered, left = (math.isfinite(ln(each.gain)) for each in (before, after))
        if entered and (left or not moved):
            shift = search.advance(before, after, shift, tolerance)
            search.leads += not moved and search.at != start
            places.append(search.at)
        else:  # past an overflow or underflow, the best guess is that layers are alike
            search.at = statistics.median(places[-9:]) if moved and places else 0.0
        moved |= search.at != start
    return moved


def _clipped(value: float, most: float) -> float:
    return min(max(value, -most), most)
