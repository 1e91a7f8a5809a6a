"""A screen of pages of panels, with a focus and a zoom, over a run or a sweep that may be live."""

from collections import defaultdict
from typing import Generic

from textual.app import ComposeResult
from textual.geometry import Region

from critlab.errors import InputError
from critlab.session.live import PAUSE, RUN, STOP, Request
from critlab.tui import live
from critlab.tui.drawing.box import Box, Memo
from critlab.tui.drawing.canvas import Canvas, length
from critlab.tui.drawing.widget import Drawing
from critlab.tui.page import Page
from critlab.tui.panels.panel import Panel, V
from critlab.tui.screens.base import BenchScreen
from critlab.tui.screens.dialogs import Choice, Question

_CHOSEN = "bold accent reverse"
_LEAST_FOR_TABS = 10  # lines
_ANSWER_SECONDS = 0.3


class PagedScreen(BenchScreen, Generic[V]):
    def __init__(self, view: V) -> None:
        super().__init__()
        self.view = view
        self.page_number = 0
        self.zoomed = False
        self._focus: Panel[V] | None = None
        self._flipped: set[Panel[V]] = set()
        self._memos: defaultdict[Panel[V], Memo] = defaultdict(Memo)
        self._scroll = self._overflow = 0

    def pages(self) -> list[Page[V]]:
        raise NotImplementedError

    def draw_header(self, canvas: Canvas) -> None:
        raise NotImplementedError

    def draw_progress(self, canvas: Canvas) -> None:
        raise NotImplementedError

    def is_paused(self) -> bool:
        raise NotImplementedError

    def draw_banner(self, canvas: Canvas) -> int:
        """What is wrong, if anything, above the pages. Returns how many lines that took."""
        return 0

    @property
    def page(self) -> Page[V]:
        pages = self.pages()
        page = pages[min(self.page_number, len(pages) - 1)]
        return page if page.narrow else pages[0]

    @property
    def panel(self) -> Panel[V]:
        """The focused panel."""
        panels = self.page.panels(self.app.size.width)
        return self._focus if self._focus in panels else panels[0]

    def compose(self) -> ComposeResult:
        yield Drawing(self.draw_header, id="header")
        yield Drawing(self.draw_board, id="board")
        yield Drawing(self.draw_progress, id="progress")
        yield Drawing(self.draw_footer, id="footer")

    def _draw_tabs(self, canvas: Canvas, note: str) -> None:
        x, current = 1, self.page.name
        names = {number: page.name for number, page in enumerate(self.pages()) if page.narrow}
        roomy = sum(len(name) + 4 for name in names.values()) < canvas.width
        for number, name in names.items():
            if name == current:
                spans = [(f" {number + 1} {name} ", _CHOSEN)]
            else:
                spans = [(f" {number + 1} ", "accent"), (f"{name} " if roomy else "", "muted")]
            canvas.part(x, 0, length(spans)).link(f"page({number})")
            x = canvas.spans(x, 0, spans)
        if current not in names.values():
            x = canvas.put(x, 0, f" {current} ", _CHOSEN)
        if len(note) < canvas.width - x - 1:
            canvas.right(0, [(note + " ", "muted")])

    def draw_board(self, canvas: Canvas) -> None:
        banner = self.draw_banner(canvas.part(1, 0, canvas.width - 2))
        top = banner + 1 if canvas.height >= _LEAST_FOR_TABS else banner
        area = Region(0, top, canvas.width, max(canvas.height - top, 0))
        panels, focus = self.page.panels(canvas.width), self.panel
        places = {focus: area} if self.zoomed else self.page.arrange(self.view, area, focus)
        hidden = len(panels) - len(places)
        note = "zoomed" if self.zoomed else f"tab: {hidden} more" if hidden else ""
        self._draw_tabs(canvas.part(0, banner, height=top - banner), note)
        for panel, region in places.items():
            part, focused = canvas.part(*region), panel is focus
            part.link(f"pick_panel({panels.index(panel)})")
            scroll = self._scroll if focused else 0
            box = Box(part, focused, panel in self._flipped, scroll, self._memos[panel])
            panel.draw(box, self.view)
            if focused:
                self._overflow = box.overflow

    def explanation(self) -> tuple[str, str]:
        return self.panel.name, self.panel.about

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("pause", "unpause", "stop"):
            paused = self.is_paused()
            return bool(self.live_run()) and (action == "stop" or paused == (action == "unpause"))
        return (action == "back" and self.zoomed) or self.offers(action)

    @property
    def scrolled(self) -> bool:
        return self._scroll > 0

    def scroll_panel(self, step: int) -> bool:
        """Scroll the focused panel's text. False if it has none to scroll."""
        self._scroll = max(0, min(self._scroll + step, self._overflow))
        return self._overflow > 0

    def show_panel(self, panel: Panel[V]) -> None:
        """Focus a panel, on the first page that has it."""
        for number, page in enumerate(self.pages()):
            if panel in page.panels(self.app.size.width):
                self._focus = panel
                return self.action_page(number)
        return None

    def focus_row(self, step: int) -> None:
        """Move the focus up or down the page."""
        grid = self.page.grid(self.app.size.width)
        row = next(index for index, panels in enumerate(grid) if self.panel in panels)
        beside = grid[max(0, min(row + step, len(grid) - 1))]
        self._focus = beside[min(grid[row].index(self.panel), len(beside) - 1)]
        self._scroll = 0
        self.redraw()

    def action_page(self, number: int) -> None:
        if number < len(self.pages()) and self.pages()[number].narrow:
            self.page_number, self.zoomed, self._scroll = number, False, 0
            self.redraw()

    def action_focus_panel(self, step: int) -> None:
        panels = self.page.panels(self.app.size.width)
        self.action_pick_panel((panels.index(self.panel) + step) % len(panels))

    def action_pick_panel(self, index: int) -> None:
        panel = self.page.panels(self.app.size.width)[index]
        if panel is not self.panel:
            self._focus, self._scroll = panel, 0
            self.redraw()

    def action_zoom(self) -> None:
        self.zoomed = not self.zoomed
        self.redraw()

    def action_flip_axis(self) -> None:
        self._flipped ^= {self.panel}
        self.redraw()

    def action_back(self) -> None:
        if self.zoomed:
            self.action_zoom()
        else:
            super().action_back()

    def action_pause(self) -> None:
        self.steer(PAUSE)

    def action_unpause(self) -> None:
        self.steer(RUN)

    def action_stop(self) -> None:
        choice = Choice("y", "Stop", "saves everything; it can be taken up again")
        question = Question("Stop training?", choice)
        self.app.push_screen(question, lambda key: self.steer(STOP) if key else None)

    def steer(self, request: Request) -> None:
        if path := self.live_run():
            try:
                live.steer(path, request)
            except InputError as error:
                self.bench.complain(str(error))
            # The answer shows at once, however long the clock is resting.
            self.set_timer(_ANSWER_SECONDS, self.poll)
