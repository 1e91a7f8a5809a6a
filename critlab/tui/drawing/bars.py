"""Horizontal bars."""

from critlab.tui.drawing import inks
from critlab.tui.drawing.axis import Axis, tick_label
from critlab.tui.drawing.canvas import Canvas

_EIGHTHS = ("", "▏", "▎", "▍", "▌", "▋", "▊", "▉")
_EIGHTHS_LEFTWARD = ("", "▕", "▕", "▐", "▐", "▐", "█", "█")


def meter(canvas: Canvas, y: int, fraction: float, ink: str) -> None:
    """A row of lit squares from the left edge, on a faint track."""
    canvas.put(0, y, "·" * canvas.width, "faint")
    canvas.put(0, y, "■" * round(max(0, min(fraction, 1)) * canvas.width), ink)


class DivergingBars:
    """Bars on a log axis that leave a line at 1, turning ordered or chaotic by `factor`."""

    def __init__(self, canvas: Canvas, axis: Axis, factor: float) -> None:
        self.canvas, self.axis = canvas, axis
        self._half = (canvas.width - 1) // 2
        self._inks = {
            offset: inks.tone(axis.value(0.5 + offset / (2 * self._half)), factor)
            for offset in range(-self._half, self._half + 1)
            if offset
        }

    def line(self, rows: int) -> None:
        for y in range(rows):
            self.canvas.put(self._half, y, "│", "muted")

    def bar(self, y: int, value: float | None) -> None:
        if value is None or self._half < 1:
            return
        reach = self._reach(value)
        side = 1 if reach > 0 else -1
        chars = _bar(abs(reach), _EIGHTHS if side > 0 else _EIGHTHS_LEFTWARD)
        self.canvas.put(self._half, y, "┃", "critical")
        for distance, char in enumerate(chars, 1):
            self.canvas.paste(self._half + side * distance, y, char, [self._inks[side * distance]])

    def mark(self, y: int, value: float | None, char: str, bar: float | None) -> None:
        """Mark a second value in the row of `bar`, without cutting a hole in it."""
        if value is None or self._half < 1:
            return
        reach = self._reach(value)
        offset = int(reach + (0.75 if reach > 0 else -0.75))
        covered = bar is not None and offset and self._reach(bar) / offset >= 1
        ink = f"{self._inks[offset]} reverse" if covered else ""
        self.canvas.put(self._half + offset, y, char, ink)

    def scale(self, y: int) -> None:
        last = 2 * self._half
        low, high = tick_label(self.axis.low), tick_label(self.axis.high)
        if self._half > max(len(low), len(high)):
            self.canvas.put(0, y, low, "muted")
            self.canvas.put(last + 1 - len(high), y, high, "muted")
        self.canvas.put(self._half, y, "1", "muted")

    def _reach(self, value: float) -> float:
        return (2 * self.axis.fraction(value) - 1) * self._half


def _bar(cells: float, tips: tuple[str, ...]) -> str:
    whole, eighths = divmod(round(cells * 8), 8)
    return "█" * whole + tips[eighths]
