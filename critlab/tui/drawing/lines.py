"""Lines in braille dots, drawn by plotext.

plotext raises on values that are not finite and hangs on those far outside its limits, so it
is given only dots that are already on the grid. It is slow, so its pictures are cached.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable

import plotext

Dots = tuple[tuple[int, int], ...]  # across and up, at 2 by 4 to a cell
Stroke = tuple[str, bool, Dots]  # ink, whether the dots are joined, dots
Row = tuple[list[str], list[str]]  # characters and inks

_STYLE_CODE = re.compile(r"\x1b\[[\d;]*m")
_BLANK = 0x2800  # the braille cell with no dots
_DOTS = ((0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08))  # left and right, from the bottom


@functools.lru_cache(maxsize=64)
def rasterise(strokes: tuple[Stroke, ...], width: int, height: int) -> list[Row]:
    """The rows of a picture, top first. A cell has every stroke's dots, and the last one's ink."""
    rows: list[Row] = [([" "] * width, [""] * width) for _ in range(height)]
    for ink, joined, dots in strokes:
        for across, up, char in _cells(dots, joined):
            chars, inks = rows[height - 1 - up]
            chars[across] = chr(ord(char) | (ord(chars[across]) if inks[across] else _BLANK))
            inks[across] = ink
    return rows


def filled(blocks: Iterable[tuple[int, int, int, int]]) -> dict[tuple[int, int], str]:
    """The cells, by column and row from the bottom, that hold these (left, right, low, high)."""
    masks: defaultdict[tuple[int, int], int] = defaultdict(lambda: _BLANK)
    for left, right, low, high in blocks:
        for x in range(left, right + 1):
            for row in range(low // 4, high // 4 + 1):
                masks[x // 2, row] |= sum(_DOTS[x % 2][max(low - 4 * row, 0) : high + 1 - 4 * row])
    return {place: chr(mask) for place, mask in masks.items()}


def _cells(dots: Dots, joined: bool) -> list[tuple[int, int, str]]:
    """One stroke at a time, since in one figure a curve would wipe out its neighbour's dots."""
    xs, ys = map(list, zip(*dots, strict=True))
    left, right, bottom, top = min(xs) // 2, max(xs) // 2, min(ys) // 4, max(ys) // 4
    plotext.clear_figure()
    plotext.theme("clear")
    plotext.limit_size(False, False)
    plotext.plot_size(right - left + 1, top - bottom + 1)
    plotext.frame(False)
    plotext.xticks([])
    plotext.yticks([])
    plotext.xlim(2 * left, 2 * right + 1)
    plotext.ylim(4 * bottom, 4 * top + 3)
    (plotext.plot if joined else plotext.scatter)(xs, ys, marker="braille")
    return [
        (across, top - row, char)
        for row, line in enumerate(_STYLE_CODE.sub("", plotext.build()).splitlines())
        for across, char in enumerate(line, left)
        if ord(char) > _BLANK
    ]
