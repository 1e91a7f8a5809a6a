"""The running means of a run's training loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from critlab.session.records import recorded

_RECENT_STEPS = 20


@dataclass
class Losses:
    """How steps are grouped into calls of `add` changes no bit of either mean."""

    total: float = 0.0  # since the last snapshot
    count: int = 0
    recent: list[tuple[int, float]] = field(default_factory=list)  # (step, loss)

    def add(self, losses: Sequence[tuple[int, float]]) -> None:
        for _, loss in losses:  # sum() would round differently
            self.total += loss
        self.count += len(losses)
        self.recent = [*self.recent, *losses[-_RECENT_STEPS:]][-_RECENT_STEPS:]

    def take_mean(self) -> float | None:
        """The mean since it was last taken."""
        mean = recorded(self.total / self.count) if self.count else None
        self.total, self.count = 0.0, 0
        return mean

    def recent_mean(self) -> float | None:
        """Over the 20 steps up to the latest loss."""
        last = self._last()
        return recorded(sum(last) / len(last)) if last else None

    def recent_median(self) -> float | None:
        """Likewise, once there have been so many."""
        last = self._last()
        is_settled = last and self.recent[-1][0] - self.recent[0][0] >= _RECENT_STEPS - 1
        return recorded(median(last)) if is_settled and math.isfinite(sum(last)) else None

    def _last(self) -> list[float]:
        return [loss for step, loss in self.recent if step > self.recent[-1][0] - _RECENT_STEPS]
