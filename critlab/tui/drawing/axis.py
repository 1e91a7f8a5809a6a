"""Scales: the one place that takes logarithms, clips, and chooses ticks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

_LARGEST = 1e300  # leaves room to widen a range without overflow


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    log: bool = False
    whole: bool = False  # ticks fall on whole numbers only

    @classmethod
    def around(cls, values: Iterable[float | None], log: bool = False) -> "Axis":
        """An axis that holds the values, however few, equal or large they are."""
        usable = [v for v in values if v is not None and (v > 0 or not log)] or [1.0]
        floor = 1 / _LARGEST if log else -_LARGEST
        low, high = (max(floor, min(_LARGEST, end(usable))) for end in (min, max))
        if high - low > 0.02 * max(abs(low), abs(high)):
            return cls(low, high, log)
        if log:
            return cls(low / 2, high * 2, log)
        margin = abs(high) / 2 or 1.0
        return cls(low - margin if low else 0.0, high + margin)

    @classmethod
    def about_one(cls, values: Iterable[float | None], least: float = 2) -> "Axis":
        """A log axis with 1 in its middle and round ends, at least a factor `least` away."""
        span = cls.around([1 / least, least, *values], log=True)
        reach = max(span.high, 1 / span.low)
        ends = (1.25, 2.0, 2.5, 4.0, 5.0, 10.0, 20.0, 50.0, 10.0 ** math.ceil(math.log10(reach)))
        end = next((end for end in ends if end >= reach), ends[-1])
        return cls(1 / end, end, log=True)

    def in_decades(self) -> "Axis":
        """A log axis widened to powers of ten, with the lowest value clear of its end."""
        low, high = math.ceil(math.log10(self.low)) - 1, math.ceil(math.log10(self.high))
        return replace(self, low=10.0**low, high=10.0**high)

    def with_headroom(self) -> "Axis":
        """A little higher, so that the top of a curve stays clear of the frame."""
        return replace(self, high=min(self.value(1.05), _LARGEST * 2))

    def fraction(self, value: float) -> float:
        """Where a value lies, from 0 to 1. Zero on a log axis lies at the low end."""
        if value <= self.low or value >= self.high:
            return float(value > self.low)
        if self.log:
            low = math.log(self.low)
            return (math.log(value) - low) / (math.log(self.high) - low)
        return (value - self.low) / (self.high - self.low)

    def cell(self, value: float, cells: int) -> int:
        return min(int(self.fraction(value) * cells), cells - 1)

    def value(self, fraction: float) -> float:
        if self.log:
            power = math.log10(self.low) * (1 - fraction) + math.log10(self.high) * fraction
            return self.high if fraction == 1 else float(10 ** min(power, 308))
        return self.low * (1 - fraction) + self.high * fraction

    def ticks(self, most: int) -> list[float]:
        """Round values on the axis, about `most` of them or fewer."""
        if not self.log or self.high < 3 * self.low:
            return _even_ticks(self.low, self.high, most, self.whole)
        low, high = math.log10(self.low), math.log10(self.high)
        if high - low >= max(2, most / 2):
            return [10.0**power for power in _even_ticks(low, high, most, whole=True)]
        digits = (1, 2, 5) if 3 * (high - low) <= most + 1 else (1, 3)
        ticks = (d * 10.0**p for p in range(math.floor(low), math.ceil(high) + 1) for d in digits)
        return [tick for tick in ticks if self.low <= tick <= self.high]


def _even_ticks(low: float, high: float, most: int, whole: bool) -> list[float]:
    rough = max((high - low) / max(most, 2), 1 if whole else 1 / _LARGEST)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(m * unit for m in (1, 2, 5, 10, 20) if m * unit >= rough)
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [index * step for index in range(first, last + 1)]


def tick_label(value: float) -> str:
    """As short as a round number can be: 0.2, 50, 2000, 30k, 1e-9."""
    if 1e4 <= abs(value) < 1e5:
        return f"{value / 1000:.4g}k"
    if value and not 1e-3 <= abs(value) < 1e4:
        digits, power = f"{value:.2e}".split("e")
        return f"{float(digits):g}e{int(power)}"
    return f"{value:.4g}"
