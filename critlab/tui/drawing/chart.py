"""Charts: axes around a plot area, with curves, columns, rules and a cursor."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from critlab.tui.drawing.axis import Axis, tick_label
from critlab.tui.drawing.canvas import Canvas
from critlab.tui.drawing.lines import Row, Stroke, filled, rasterise

Point = tuple[float, float | None]


@dataclass(frozen=True)
class Curve:
    points: Sequence[Point]  # a missing value breaks the line
    ink: str
    tag: str = ""  # written at its right end, which tells curves apart without colour
    joined: bool = True


class Chart:
    """Draws the axes at once, and offers the area between them."""

    def __init__(
        self,
        canvas: Canvas,
        x: Axis,
        y: Axis,
        x_name: str = "",
        y_label: Callable[[float], str] = tick_label,
        margin: int = 0,
        x_label: Callable[[float], str] = tick_label,
    ) -> None:
        self.x, self.y = x, y
        rows = max(canvas.height - 1, 1)
        ticks = y.ticks(min(rows // 2 + 1, 7))
        if len(ticks) < 2:
            ticks = y.ticks(rows + 1) or [y.low]
        labels = {rows - 1 - y.cell(tick, rows): y_label(tick) for tick in ticks}
        left = max(3, *map(len, labels.values()))
        for row in range(rows):
            canvas.put(0, row, labels.get(row, "").rjust(left), "muted")
            canvas.put(left, row, "┤" if row in labels else "│", "faint")
        self.area = canvas.part(left + 1, 0, canvas.width - left - 1 - margin, rows)
        self._margin = canvas.part(canvas.width - margin, 0, margin, rows)
        self._x_axis = canvas.part(left, rows, self.area.width + 1 + margin)
        self._x_labels: list[range] = []
        self._label_x(self._x_axis, x_name, x_label)

    @classmethod
    def of(
        cls,
        canvas: Canvas,
        curves: Sequence[Curve],
        x: Axis,
        x_name: str,
        log: bool = False,
        include: Iterable[float | None] = (),
        y_label: Callable[[float], str] = tick_label,
        x_label: Callable[[float], str] = tick_label,
    ) -> "Chart":
        """A chart of these curves, on a y axis that holds them and the values in `include`."""
        y = Axis.around([*include, *(value for c in curves for _, value in c.points)], log)
        longest_tag = max((len(curve.tag) for curve in curves), default=0)
        margin = longest_tag + 1 if longest_tag else 0
        chart = cls(canvas, x, y.with_headroom(), x_name, y_label, margin, x_label)
        chart.plot(curves)
        return chart

    def column(self, x: float) -> int:
        return self.x.cell(x, self.area.width)

    def row(self, y: float) -> int:
        return self.area.height - 1 - self.y.cell(y, self.area.height)

    def x_at(self, column: int) -> float:
        """The x of a column. The outermost columns stand for the ends of the axis."""
        return self.x.value(column / max(self.area.width - 1, 1))

    def plot(self, curves: Sequence[Curve]) -> None:
        for row, (chars, inks) in enumerate(self._rasterise(curves)):
            self.area.paste(0, row, chars, inks)
        for curve in curves:
            known = [(x, y) for x, y in curve.points if y is not None]
            if len(known) == 1:
                self.mark(*known[0], curve.ink)
            if known and curve.tag:
                tag = " " + curve.tag.ljust(self._margin.width)
                self._margin.put(0, self.row(known[-1][1]), tag, curve.ink)

    def overlay(self, curves: Sequence[Curve]) -> None:
        """Curves over a heat map, which shows through them."""
        for row, (chars, inks) in enumerate(self._rasterise(curves)):
            for column, (char, ink) in enumerate(zip(chars, inks, strict=True)):
                if ink:
                    self.area.overlay(column, row, char, ink)

    def columns(self, values: Sequence[tuple[float, str] | None], base: float) -> None:
        """One value and ink for each column, as a bar from `base`, to the half cell."""
        halves = 2 * self.area.height
        middle = 2 * self.y.cell(base, self.area.height) + 1  # of the row that `base` is in
        for column, entry in enumerate(values):
            if entry is not None:
                reach = (self.y.fraction(entry[0]) - self.y.fraction(base)) * halves
                size = max(1, round(abs(reach)))
                low = middle if reach >= 0 else middle - size
                high = low + size - 1
                for cell in range(low // 2, high // 2 + 1):
                    char = "▀" if 2 * cell < low else "▄" if 2 * cell == high else "█"
                    self.area.paste(column, self.area.height - 1 - cell, char, [entry[1]])

    def band(self, ranges: Sequence[tuple[float, float, float]], background: str) -> None:
        """Shade between a low and a high value, given as (x, low, high), behind what is drawn."""
        edges = [(self.column(x), self.y.fraction(a), self.y.fraction(b)) for x, a, b in ranges]
        top = self.area.height - 1
        for (left, *before), (right, *after) in pairwise([*edges[:1], *edges]):
            for column in range(left, right + 1):
                share = (column - left) / max(right - left, 1)
                ends = (a + (b - a) * share for a, b in zip(before, after, strict=True))
                low, high = (min(int(end * self.area.height), top) for end in ends)
                for cell in range(low, high + 1):
                    self.area.shade(column, top - cell, background)

    def ranges(self, ranges: Iterable[tuple[float, float, float, float]], ink: str) -> None:
        """Fill (from x, to x, low, high) with dots, in the cells that are still empty."""
        across, up = 2 * self.area.width, 4 * self.area.height
        blocks = (
            (
                self.x.cell(a, across),
                self.x.cell(b, across),
                self.y.cell(low, up),
                self.y.cell(high, up),
            )
            for a, b, low, high in ranges
            if across and up and low < high
        )
        for (column, row), char in filled(blocks).items():
            self.area.underlay(column, self.area.height - 1 - row, char, ink)

    def rule(self, y: float, ink: str = "faint") -> None:
        """A horizontal line behind what is drawn."""
        if self.y.low <= y <= self.y.high:
            row = self.row(y)
            for column in range(self.area.width):
                self.area.underlay(column, row, "╌", ink)

    def cursor(self, x: float) -> None:
        for row in range(self.area.height):
            self.area.underlay(self.column(x), row, "│", "muted")

    def flag(self, x: float, char: str, ink: str) -> None:
        """A sign on the x axis, in place of any label that it would touch."""
        column = self.column(x) + 1
        for label in self._x_labels:
            if label.start - 1 <= column <= label.stop:
                self._x_axis.put(label.start, 0, "─" * len(label), "faint")
        self._x_axis.put(column, 0, char, ink)

    def mark(self, x: float, y: float | None, ink: str, char: str = "●") -> None:
        if y is not None:
            self.area.put(self.column(x), self.row(y), char, ink)

    def _rasterise(self, curves: Sequence[Curve]) -> list[Row]:
        strokes = tuple(stroke for curve in curves for stroke in self._strokes(curve))
        drawable = strokes and self.area.width > 1 and self.area.height
        return rasterise(strokes, self.area.width, self.area.height) if drawable else []

    def _strokes(self, curve: Curve) -> Iterable[Stroke]:
        across, up = 2 * self.area.width, 4 * self.area.height
        for _, points in groupby(curve.points, key=lambda point: point[1] is None):
            dots = [
                (self.x.cell(x, across), self.y.cell(y, up)) for x, y in points if y is not None
            ]
            if dots:
                yield curve.ink, curve.joined, tuple(dict.fromkeys(dots))

    def _label_x(self, line: Canvas, name: str, x_label: Callable[[float], str]) -> None:
        line.put(0, 0, "╰" + "─" * self.area.width, "faint")
        end = line.right(0, [(f" {name}", "muted")]) if name else line.width
        self._x_labels.append(range(end, line.width))
        free = 1
        for tick in self.x.ticks(self.area.width // 8):
            label = x_label(tick)
            start = max(1, min(self.column(tick) + 1 - len(label) // 2, line.width - len(label)))
            if free <= start <= end - len(label):
                free = line.put(start, 0, label, "muted") + 1
                self._x_labels.append(range(start, free - 1))
