"""A page: rows of panels, arranged in the room that there is."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Generic

from textual.geometry import Region

from critlab.tui.panels.panel import Panel, V

# A panel that is repeated takes that many shares of its row.
Grid = list[list[Panel[V]]]

_WIDE = 120
_TWO_COLUMNS = 70


@dataclass(frozen=True)
class Page(Generic[V]):
    name: str
    narrow: Grid[V]
    wide: Grid[V] | None = None
    least_rows: int = 9  # a row of panels that would be lower waits until Tab reaches it
    weights: tuple[int, ...] = ()  # of the rows' heights, where they are not equal

    def showing(self, view: V) -> "Page[V]":
        """Without the panels that have nothing to show. No row may be left."""

        def kept(grid: Grid[V]) -> Grid[V]:
            return [[p for p in row if p.shows is None or p.shows(view)] for row in grid]

        narrow, wide = kept(self.narrow), kept(self.wide or [])
        weights = tuple(weight for weight, row in zip(self.weights, narrow, strict=False) if row)
        return replace(
            self, narrow=[*filter(None, narrow)], wide=[*filter(None, wide)], weights=weights
        )

    def grid(self, width: int) -> Grid[V]:
        if width < _TWO_COLUMNS:
            return [[panel] for row in self.narrow for panel in dict.fromkeys(row)]
        return self.wide if self.wide and width >= _WIDE else self.narrow

    def panels(self, width: int) -> list[Panel[V]]:
        return list(dict.fromkeys(panel for row in self.grid(width) for panel in row))

    def arrange(self, view: V, area: Region, focus: Panel[V]) -> dict[Panel[V], Region]:
        """The panels that fit, in screenfuls of rows: the screenful that holds `focus`."""
        grid = self.grid(area.width)
        fixed = {i: row[0].rows(view) + 2 for i, row in enumerate(grid) if row[0].rows}
        if sum(fixed.values()) + self.least_rows > area.height:
            fixed = {}
        room = area.height - sum(fixed.values())
        flexible = [i for i in range(len(grid)) if i not in fixed]
        # Two rows may be a little lower, so that a finding at 80x24 hides no panel.
        count = max(1, room // self.least_rows, min(2, room // (self.least_rows - 2)))
        focused = next((n for n, i in enumerate(flexible) if focus in grid[i]), 0)
        first = max(0, min(focused // count * count, len(flexible) - count))
        shown = flexible[first : first + count]
        weights = [self.weights[i] if i < len(self.weights) else 1 for i in shown]
        heights = fixed | dict(zip(shown, _shares(room, weights), strict=True))
        places, y = {}, area.y
        for index, height in sorted(heights.items()):
            spans = {panel: len(list(same)) for panel, same in groupby(grid[index])}
            x = area.x
            for panel, width in zip(spans, _shares(area.width, [*spans.values()]), strict=True):
                places[panel] = Region(x, y, width, height)
                x += width
            y += height
        return places


def _shares(total: int, weights: list[int]) -> list[int]:
    edges = [total * sum(weights[:i]) // sum(weights) for i in range(len(weights) + 1)]
    return [edges[i + 1] - edges[i] for i in range(len(weights))]
