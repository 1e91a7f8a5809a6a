"""A grid of characters and inks. All that the bench draws passes through `Canvas.put`."""

import copy
import textwrap
from collections.abc import Callable, Iterable, Sequence

from rich.cells import cell_len, set_cell_size
from textual.geometry import Region

from critlab.formatting import printable
from critlab.tui.drawing.inks import over

Span = tuple[str, str]  # text and its ink
Link = Callable[[int, int], str]  # from a column and row to the action that a click there runs


class Canvas:
    """A rectangle to draw on. Whatever falls outside it is cut off."""

    def __init__(self, width: int, height: int, shaded: bool = True) -> None:
        self.width, self.height = width, height
        self.shaded = shaded  # whether colour alone can carry a value
        self.chars = [[" "] * width for _ in range(height)]
        self.inks = [[""] * width for _ in range(height)]
        self._links: list[tuple[Region, Link]] = []
        self._left = self._top = 0

    def part(
        self, x: int = 0, y: int = 0, width: int | None = None, height: int | None = None
    ) -> "Canvas":
        """A rectangle of this canvas with its own origin; by default, all from (x, y) on."""
        x, y = max(x, 0), max(y, 0)
        part = copy.copy(self)
        part._left, part._top = self._left + x, self._top + y
        part.width = max(0, self.width - x if width is None else min(width, self.width - x))
        part.height = max(0, self.height - y if height is None else min(height, self.height - y))
        return part

    def put(self, x: int, y: int, text: str, ink: str = "") -> int:
        """Write text, and return the column after it."""
        cells = _cells(text)
        self.paste(x, y, cells, [ink] * len(cells))
        return x + len(cells)

    def paste(self, x: int, y: int, chars: Sequence[str], inks: Sequence[str]) -> None:
        """Write ready cells, each with its own ink."""
        start, stop = max(0, -x), min(len(chars), self.width - x)
        if not (0 <= y < self.height and start < stop):
            return
        row, left, right = self.chars[self._top + y], self._left + x + start, self._left + x + stop
        # A wide character is followed by an empty cell. One that is cut in two is blanked.
        if not row[left]:
            row[left - 1] = " "
        row[left:right] = chars[start:stop]
        self.inks[self._top + y][left:right] = inks[start:stop]
        if stop < len(chars) and not chars[stop]:
            row[right - 1] = " "
        if right < len(row) and not row[right]:
            row[right] = " "

    def underlay(self, x: int, y: int, char: str, ink: str) -> None:
        """Write one character, unless something is there already."""
        if self._holds(x, y) and self.chars[self._top + y][self._left + x] == " ":
            self.paste(x, y, [char], [ink])

    def overlay(self, x: int, y: int, char: str, ink: str) -> None:
        """Write one character on the background that is there."""
        if self._holds(x, y):
            _, on, shade = self.inks[self._top + y][self._left + x].partition("on ")
            self.paste(x, y, [char], [f"{over(ink, shade)} {on}{shade}"])

    def shade(self, x: int, y: int, background: str) -> None:
        """Change a cell's background and nothing else."""
        if self._holds(x, y):
            row = self.inks[self._top + y]
            row[self._left + x] = f"{row[self._left + x].partition('on ')[0]} on {background}"

    def _holds(self, x: int, y: int) -> bool:
        return 0 <= x < self.width and 0 <= y < self.height

    def spans(self, x: int, y: int, spans: Iterable[Span]) -> int:
        for text, ink in spans:
            x = self.put(x, y, text, ink)
        return x

    def right(self, y: int, spans: Sequence[Span]) -> int:
        """Write against the right edge, and return the first column written."""
        x = self.width - length(spans)
        self.spans(x, y, spans)
        return x

    def message(self, text: str, ink: str = "muted") -> None:
        """Say in the middle why there is nothing to draw."""
        lines = wrap(text, min(self.width, 60))
        for y, line in enumerate(lines, max(0, (self.height - len(lines)) // 2)):
            self.put((self.width - cell_len(line)) // 2, y, line, ink)

    def link(self, action: Link | str) -> None:
        """Make a click anywhere on this canvas run an action. Later links lie on top."""
        region = Region(self._left, self._top, self.width, self.height)
        self._links.append((region, (lambda x, y: action) if isinstance(action, str) else action))

    def actions_at(self, x: int, y: int) -> list[str]:
        return [
            link(x - region.x, y - region.y)
            for region, link in self._links
            if region.contains(x, y)
        ]


def length(spans: Iterable[Span]) -> int:
    return sum(len(_cells(text)) for text, _ in spans)


def wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(printable(text), max(width, 1), break_on_hyphens=False)


def shorten(text: str, width: int) -> str:
    """Text within `width` cells. A phrase loses its end; a name or a path loses its middle."""
    text = printable(text)
    if cell_len(text) <= width:
        return text
    head = max(width - 1, 0) // (1 if text.count(" ") > 1 else 3)
    tail = set_cell_size(text[::-1], max(width - 1 - head, 0))[::-1]
    return (set_cell_size(text, head) + "…" + tail) if width > 0 else ""


def fitting(groups: Iterable[Sequence[Span]], width: int, gap: str = "  ") -> list[Span]:
    """As many whole groups as fit in `width`, in order."""
    spans: list[Span] = []
    for group in filter(None, groups):
        longer = [*spans, (gap, "faint"), *group] if spans else [*group]
        if length(longer) > width:
            break
        spans = longer
    return spans


def _cells(text: str) -> Sequence[str]:
    """One entry per column. Control characters become visible, so users' text stays text."""
    text = printable(text)
    if text.isascii() or max(text) < "\u0300":
        return text
    cells: list[str] = []
    for char in text:
        cells += ([], [char], [char, ""])[cell_len(char)]
    return cells
