"""The widget that shows a canvas and sends the terminal only the rows that changed."""

from collections.abc import Callable
from itertools import compress, count, groupby
from operator import ne
from typing import Protocol, cast

from rich.segment import Segment
from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from critlab.tui.drawing.canvas import Canvas, Span
from critlab.tui.drawing.inks import Inks


class Inked(Protocol):
    inks: Inks
    shaded: bool


class Drawing(Widget):
    """Shows what `draw` puts on a canvas of the widget's size."""

    ALLOW_SELECT = False

    def __init__(self, draw: Callable[[Canvas], None], id: str | None = None) -> None:
        super().__init__(id=id)
        self.auto_links = False
        self._draw = draw
        self._canvas = Canvas(0, 0)

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.redraw())

    def redraw(self) -> None:
        old, new = self._canvas, self._fresh()
        self._canvas = new
        if (old.width, old.height) != (new.width, new.height):
            self.refresh()
        elif changes := _changes(old, new):
            self.refresh(*changes)

    def _fresh(self) -> Canvas:
        canvas = Canvas(*self.size, shaded=cast(Inked, self.app).shaded)
        self._draw(canvas)
        return canvas

    def render_lines(self, crop: Region) -> list[Strip]:
        if (self._canvas.width, self._canvas.height) != self.size:
            self._canvas = self._fresh()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        canvas, style = self._canvas, cast(Inked, self.app).inks.style
        if y >= canvas.height:
            return Strip.blank(canvas.width)
        runs = _runs(canvas.chars[y], canvas.inks[y])
        return Strip([Segment(text, style(ink)) for text, ink in runs], canvas.width)

    async def on_mouse_down(self, event: events.MouseDown) -> None:
        for action in self._canvas.actions_at(event.x, event.y):
            await self.app.run_action(action, self.screen)

    async def on_click(self, event: events.Click) -> None:
        selects = any(a.startswith("select(") for a in self._canvas.actions_at(event.x, event.y))
        if selects and event.chain == 2:
            await self.app.run_action("open", self.screen)

    async def on_mouse_scroll_up(self) -> None:
        await self.app.run_action("move(-1)", self.screen)

    async def on_mouse_scroll_down(self) -> None:
        await self.app.run_action("move(1)", self.screen)

    async def on_mouse_move(self, event: events.MouseMove) -> None:
        """Dragging moves a cursor, and presses nothing."""
        for action in self._canvas.actions_at(event.x, event.y) if event.button else []:
            if action.startswith(("seek(", "select(")):
                await self.app.run_action(action, self.screen)


def _runs(chars: list[str], inks: list[str]) -> list[Span]:
    """A change of ink costs some 40 bytes, so blanks take the ink before them where they can."""
    runs: list[Span] = []
    start = 0
    for ink, cells in groupby(inks):
        stop = start + len(list(cells))
        text, start = "".join(chars[start:stop]), stop
        before, last_ink = runs[-1] if runs else ("", "")
        blends_in = not ink and text.isspace() and not _colours_blanks(last_ink)
        if runs and (blends_in or ink == last_ink):
            runs[-1] = (before + text, last_ink)
        else:
            runs.append((text, ink))
    return runs


def _colours_blanks(ink: str) -> bool:
    return "on " in ink or "reverse" in ink


def _changes(old: Canvas, new: Canvas) -> list[Region]:
    """Each row that differs, up to its last changed cell: Textual sends rows from their start."""
    regions = []
    for y in range(new.height):
        rows = ((old.chars[y], new.chars[y]), (old.inks[y], new.inks[y]))
        if ends := [max(compress(count(1), map(ne, a, b))) for a, b in rows if a != b]:
            regions.append(Region(0, y, min(max(ends) + 1, new.width), 1))
    return regions
