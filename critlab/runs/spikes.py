"""When a loss or a gradient's norm jumps or drifts enough to deserve a reading out of turn."""

import math

from critlab.runs.schedule import LONGEST_GAP
from critlab.session.traces import LOSS

_DEVIATIONS, _LEAST_JUMP = 6, 0.5  # above the recent level, and as a share of it
_MATERIAL = 0.1  # of the first value, since near 0 every value is a jump
_MEMORY = 0.1  # the weight of the newest value in both
_DRIFT, _LEAST_FALL = 0.4, 0.2  # back from the lowest level, as a share of the fall to it


class Spikes:
    """Each spike doubles the rest before the next counts, so that a noisy run costs little."""

    def __init__(self) -> None:
        self._recent: dict[str, tuple[float, float]] = {}  # the level, and the mean deviation
        self._firsts: dict[str, float] = {}
        self._lowest = math.inf
        self._last, self._rest = -math.inf, 1

    def is_spike(self, step: int, name: str, value: float) -> bool:
        if not math.isfinite(value):
            return False
        self._firsts.setdefault(name, value)
        level, deviation = self._recent.setdefault(name, (value, abs(value) / _DEVIATIONS))
        jump, jumped = value - level, value > self.ceiling(name)
        self._recent[name] = level + _MEMORY * jump, deviation + _MEMORY * (abs(jump) - deviation)
        return (jumped | (name == LOSS and self._has_drifted(level))) and self.counts(step)

    def ceiling(self, name: str) -> float:
        """Above which the next value is a spike."""
        level, deviation = self._recent.get(name, (0, 0))
        least = max(_LEAST_JUMP * abs(level), _MATERIAL * abs(self._firsts.get(name, 0)))
        return level + max(_DEVIATIONS * deviation, least)

    def _has_drifted(self, level: float) -> bool:
        first, self._lowest = self._firsts[LOSS], min(self._lowest, level)
        fall = first - self._lowest
        return fall > _LEAST_FALL * abs(first) and level > self._lowest + _DRIFT * fall

    def counts(self, step: int) -> bool:
        since = abs(step - self._last)
        if since < self._rest:
            return False
        self._rest = 2 if since > 2 * LONGEST_GAP else min(2 * self._rest, LONGEST_GAP)
        self._last = step
        return True
