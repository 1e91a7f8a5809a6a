"""The widget that shows a canvas and sends the terminal only the cells that changed."""

from collections.abc import Callable
from itertools import compress, count, groupby
from operator import ne
from typing import Protocol, cast

from rich.segment import Segment
from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from critlab.tui.drawing.canvas import Canvas
from critlab.tui.drawing.inks import Inks


class _Inked(Protocol):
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
        canvas = Canvas(*self.size, shaded=cast(_Inked, self.app).shaded)
        self._draw(canvas)
        return canvas

    def render_lines(self, crop: Region) -> list[Strip]:
        if (self._canvas.width, self._canvas.height) != self.size:
            self._canvas = self._fresh()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        canvas, style = self._canvas, cast(_Inked, self.app).inks.style
        if y >= canvas.height:
            return Strip.blank(canvas.width)
        segments, start = [], 0
        for ink, run in groupby(canvas.inks[y]):
            stop = start + len(list(run))
            segments.append(Segment("".join(canvas.chars[y][start:stop]), style(ink)))
            start = stop
        return Strip(segments, canvas.width)

    async def on_mouse_down(self, event: events.MouseDown) -> None:
        for action in self._canvas.actions_at(event.x, event.y):
            await self.app.run_action(action, self.screen)

    async def on_mouse_move(self, event: events.MouseMove) -> None:
        """Dragging moves a cursor, and presses nothing."""
        for action in self._canvas.actions_at(event.x, event.y) if event.button else []:
            if action.startswith(("seek(", "select(")):
                await self.app.run_action(action, self.screen)


def _changes(old: Canvas, new: Canvas) -> list[Region]:
    """For each row that differs, the span from its first changed cell to its last."""
    regions = []
    for y in range(new.height):
        rows = ((old.chars[y], new.chars[y]), (old.inks[y], new.inks[y]))
        columns = [x for a, b in rows if a != b for x in compress(count(), map(ne, a, b))]
        if columns:
            regions.append(Region(min(columns), y, max(columns) - min(columns) + 1, 1))
    return regions
