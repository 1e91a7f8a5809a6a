"""Pictures and heat maps: two shaded pixels to a cell, or one glyph where colour cannot speak."""

import functools
import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from critlab.tui.drawing import inks
from critlab.tui.drawing.canvas import Canvas, Span

Pixels = Sequence[Sequence[float | None]]  # rows of values from -1 to 1

_BRIGHTNESS = " .:-=+*%@"


def paint(canvas: Canvas, pixels: Pixels, signed: bool = True) -> None:
    """Draw two rows of pixels in each row of cells. Unsigned values run from 0 to 1."""
    levels = [[None if value is None else inks.level(value) for value in row] for row in pixels]
    if len(levels) % 2:
        levels.append([None] * len(levels[0]))
    for y, (upper, lower) in enumerate(zip(levels[::2], levels[1::2], strict=True)):
        cells = [_cell(a, b, signed, canvas.shaded) for a, b in zip(upper, lower, strict=True)]
        canvas.paste(0, y, [char for char, _ in cells], [ink for _, ink in cells])


def colour_key(canvas: Canvas, low: str, high: str, signed: bool = True) -> list[Span]:
    """The scale of `paint`, between two labels."""
    levels = range(-inks.STEPS, inks.STEPS + 1, 2) if signed else range(inks.STEPS + 1)
    shades = [_cell(level, level, signed, canvas.shaded) for level in levels]
    return [(f"{low} ", "muted"), *shades, (f" {high}", "muted")]


def resample(rows: Pixels, width: int, height: int, pick: Callable[..., float]) -> Pixels:
    """Stretch or shrink to a size. Where values share a pixel, `pick` chooses from their list."""
    stretched = [_resample(row, width, pick) for row in rows]
    columns = [_resample(column, height, pick) for column in zip(*stretched, strict=True)]
    return list(zip(*columns, strict=True))


def strongest(values: list[float]) -> float:
    """The value furthest from zero: a mean would cancel signs and hide one bad layer."""
    return max(values, key=abs)


def _resample(
    values: Sequence[float | None], size: int, pick: Callable[..., float]
) -> list[float | None]:
    if size >= len(values):
        return [values[index * len(values) // size] for index in range(size)]
    edges = [math.ceil(index * len(values) / size) for index in range(size + 1)]
    groups = ([v for v in values[a:b] if v is not None] for a, b in pairwise(edges))
    return [pick(group) if group else None for group in groups]


@functools.cache
def _cell(upper: int | None, lower: int | None, signed: bool, shaded: bool) -> Span:
    known = [level for level in (upper, lower) if level is not None]
    if not known:
        return " ", ""
    if shaded:
        shades = [(inks.heat if signed else inks.grey)(level / inks.STEPS) for level in known]
        if len(known) == 1:
            return "▄" if upper is None else "▀", shades[0]
        return (" ", f"on {shades[0]}") if upper == lower else ("▀", " on ".join(shades))
    level = max(known, key=abs)
    if not signed:
        return _BRIGHTNESS[level], ""
    if level == 0:
        return "·", "faint"
    weak, strong, ink = ("+", "#", "chaotic") if level > 0 else ("-", "=", "ordered")
    return (strong, f"bold {ink}") if abs(level) > inks.STEPS / 2 else (weak, ink)
