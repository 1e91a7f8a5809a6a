"""A table that scrolls to keep one row in view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from critlab.tui.drawing.canvas import Canvas, Span, length, shorten

_GAP = 2


@dataclass(frozen=True)
class Column:
    title: str
    numeric: bool = True
    narrowest: int = 12  # to which its text may be shortened


def draw_table(
    canvas: Canvas,
    columns: Sequence[Column],
    count: int,
    cells: Callable[[int], Sequence[Span]],
    selected: int | None = None,
    selectable: bool = False,
) -> None:
    """Draw the rows around `selected`. Text is shortened, then the last columns left out."""
    room = max(canvas.height - 1, 0)
    first = max(0, min((selected or 0) - room // 2, count - room))
    rows = {index: cells(index) for index in range(first, min(count, first + room))}
    widths = _widths(columns, list(rows.values()), canvas.width - 1)
    titles = [(column.title, "muted") for column in columns]
    for y, (index, row) in enumerate([(-1, titles), *rows.items()]):
        shade = " bold on surface" if index == selected else ""
        if shade:
            canvas.put(0, y, "▸".ljust(canvas.width), "accent" + shade)
        x = 1
        for column, width, (text, ink) in zip(columns, widths, row, strict=False):
            text = shorten(text, width)
            indent = width - length([(text, ink)]) if column.numeric else 0
            canvas.put(x + indent, y, text, ink + shade)
            x += width + _GAP
    if selectable:
        canvas.part(0, 1, height=len(rows)).link(lambda _, y: f"select({first + y})")


def _widths(columns: Sequence[Column], rows: list[Sequence[Span]], room: int) -> list[int]:
    widths = [
        max(length([(column.title, "")]), *(length([row[index]]) for row in rows), 1)
        for index, column in enumerate(columns)
    ]
    least = [
        width if column.numeric else min(width, column.narrowest)
        for column, width in zip(columns, widths, strict=True)
    ]
    while len(least) > 1 and sum(least) + _GAP * (len(least) - 1) > room:
        least.pop()
    spare = room - sum(least) - _GAP * (len(least) - 1)
    for index, width in enumerate(least):
        extra = min(widths[index] - width, spare)
        least[index] += extra
        spare -= extra
    return least
