"""When a loss or a gradient's norm jumps enough to deserve a reading out of turn."""

import math

from critlab.runs.schedule import LONGEST_GAP

_DEVIATIONS, _LEAST_JUMP = 6, 0.5  # above the recent level, and as a share of it
_MEMORY = 0.1  # the weight of the newest value in both


class Spikes:
    """Each spike doubles the rest before the next counts, so that a noisy run costs little."""

    def __init__(self) -> None:
        self._recent: dict[str, tuple[float, float]] = {}  # the level, and the mean deviation
        self._last, self._rest = -math.inf, 1

    def is_spike(self, step: int, name: str, value: float) -> bool:
        if not math.isfinite(value):
            return False
        level, deviation = self._recent.get(name) or (value, abs(value) / _DEVIATIONS)
        jump = value - level
        self._recent[name] = level + _MEMORY * jump, deviation + _MEMORY * (abs(jump) - deviation)
        return jump > max(_DEVIATIONS * deviation, _LEAST_JUMP * abs(level)) and self.counts(step)

    def counts(self, step: int) -> bool:
        since = abs(step - self._last)
        if since < self._rest:
            return False
        self._rest = 2 if since > 2 * LONGEST_GAP else min(2 * self._rest, LONGEST_GAP)
        self._last = step
        return True
