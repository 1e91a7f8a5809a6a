"""The session browser."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from rich.console import JustifyMethod
from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import DataTable, Input

from critlab.config import command_line
from critlab.diagnose.remedies import run_config
from critlab.formatting import MISSING, counted, duration, number, option_value
from critlab.report.health import codes, current_phase, top_code
from critlab.report.names import cut_apart, session_names
from critlab.report.readout import describe
from critlab.runs.catalogue import Listing, list_sessions
from critlab.session.records import Session
from critlab.tui import status
from critlab.tui.actions import bindings
from critlab.tui.drawing.box import Box
from critlab.tui.drawing.canvas import Canvas, Span, length, shorten
from critlab.tui.drawing.widget import Drawing, Inked
from critlab.tui.screens.base import BenchScreen

_ABOUT = """Live runs come first, then saved sessions and sweeps from the newest, then the examples.
Health and the finding are those of the last snapshot: +2 says that two more findings follow.

The filter keeps the sessions that have all its words somewhere in their row, their path or their
command, such as "tanh failing". Mark two or more sessions to compare them."""
_REFRESH_SECONDS = 2.0
_FRAME, _PADDING = 3, 2  # columns: the border with the scroll bar, and around each cell
_OF_PROBING = ("model", "framework", "probes", "probe_inputs", "probe_every")
_NARROWEST_NAME, _WIDEST_CELL = 18, 40


@dataclass(frozen=True)
class _Field:
    title: str
    cell: Callable[[Listing], Span]
    size: Callable[[Listing], float | None] | None = None  # what a numeric column sorts by

    @property
    def justify(self) -> JustifyMethod:
        return "right" if self.size else "left"

    def sort_key(self, entry: Listing) -> Any:
        if self.size is None:
            return self.cell(entry)[0].casefold()
        size = self.size(entry)
        return (size is None, -(size or 0))


def _age(entry: Listing) -> Span:
    age = duration(max(time.time() - entry.modified, 10)).split()[0]
    return "example" if entry.example else "now" if entry.live else age, "muted"


def _network(entry: Listing) -> Span:
    about = entry.session.notes if entry.is_sweep else describe(entry.session)
    return " · ".join(about), "muted"


def _net_gain(entry: Listing) -> float | None:
    return entry.session.verdict.net_gain if current_phase(entry.session) else None


_FIELDS = (
    _Field("session", lambda e: (e.name, "")),
    _Field("status", lambda e: (e.status, status.STATE_INKS.get(e.status, "muted"))),
    _Field("health", lambda e: status.health_word(e.session.verdict.health)),
    _Field("finding", lambda e: (top_code(e.session.verdict), "muted")),
    _Field("net gain", lambda e: (number(_net_gain(e)), ""), _net_gain),
    _Field("score", lambda e: (e.score, ""), lambda e: e.accuracy or e.r2),
    _Field("age", _age, lambda e: e.modified),
    _Field("network", _network),
    _Field("phase", lambda e: (current_phase(e.session) or MISSING, "muted")),
    _Field("rank", lambda e: (e.session.verdict.rank or MISSING, "muted")),
)


class Browser(BenchScreen):
    SCOPES = ("every", "browser")
    BINDINGS = bindings(SCOPES)
    AUTO_FOCUS = "DataTable"

    def __init__(self) -> None:
        super().__init__()
        self._entries: list[Listing] = []
        self._next_listing = 0.0
        self._list()
        self._shown = self._entries
        self._table: DataTable[Text] = DataTable(
            cursor_type="row", cursor_foreground_priority="renderable"
        )
        self._filled: object = None
        self._marked: dict[Path, None] = {}
        self._order: int | None = None  # index into _FIELDS
        self._reversed = False
        self._words: list[str] = []

    @property
    def entry(self) -> Listing | None:
        return (
            self._shown[min(self._table.cursor_row, len(self._shown) - 1)] if self._shown else None
        )

    def compose(self) -> ComposeResult:
        yield Drawing(self._draw_title, id="title")
        words = Input(placeholder="Filter by any words", id="filter")
        words.cursor_blink = False
        yield words
        yield self._table
        yield Drawing(self._draw_preview, id="preview")
        yield Drawing(self.draw_footer, id="footer")

    def on_mount(self) -> None:
        self._table.border_title = "Sessions"
        self.app.theme_changed_signal.subscribe(self, lambda _: self._arrange(keep_place=True))

    def on_resize(self) -> None:
        self._arrange(keep_place=True)

    def _list(self) -> None:
        started = time.process_time()
        self._entries = list_sessions()
        # Listing costs in proportion to the sessions, so many are listed less often.
        rest = max(_REFRESH_SECONDS, 300 * (time.process_time() - started))
        self._next_listing = time.monotonic() + rest

    def poll(self) -> float:
        if time.monotonic() >= self._next_listing:
            self._list()
            self._arrange(keep_place=True)
        return _REFRESH_SECONDS

    def on_screen_suspend(self) -> None:
        self._next_listing = 0.0  # a run may be started from the next screen

    def on_screen_resume(self) -> None:
        self.poll()

    def explanation(self) -> tuple[str, str]:
        return "Sessions", _ABOUT

    def session_in_view(self) -> Session | None:
        return self.entry.session if self.entry else None

    def offers(self, action: str) -> bool:
        offered = {
            "open": self.entry is not None,
            "mark": self.entry is not None and not self.entry.is_sweep,
            "compare": len(self._marked) > 1,
            "browse": False,
            "back": self.query_one(Input).has_class("-shown") or super().offers("back"),
        }
        return offered.get(action, True)

    def _arrange(self, keep_place: bool = False) -> None:
        before = self.entry
        self._shown = [entry for entry in self._entries if self._matches(entry)]
        if self._order is not None:
            self._shown.sort(key=_FIELDS[self._order].sort_key)
        if self._reversed:
            self._shown.reverse()
        paths = [entry.path for entry in self._shown]
        stays = keep_place and before and before.path in paths
        self._fill()
        self._table.move_cursor(row=paths.index(before.path) if stays and before else 0)
        self.redraw()

    def _fill(self) -> None:
        table, inks = self._table, cast(Inked, self.app).inks
        heads, rows = self._cells()
        table.border_subtitle = f"{len(self._marked)} marked" if self._marked else None
        if (heads, rows, inks) == self._filled:
            return
        self._filled, scrolled = (heads, rows, inks), table.scroll_offset
        table.clear(columns=True)
        for column, (head, field) in enumerate(zip(heads, _FIELDS, strict=False)):
            width = _width(head, (row[column] for row in rows))
            table.add_column(Text(head, justify=field.justify), width=width)
        for row in rows:
            cells = zip(row, _FIELDS, strict=False)
            table.add_row(
                *(Text(text, inks.text(ink), justify=f.justify) for (text, ink), f in cells)
            )
        table.scroll_to(*scrolled, animate=False)

    def _cells(self) -> tuple[list[str], list[list[Span]]]:
        """The heads and the rows. The last columns give way, so that no number is cut short."""
        arrow = " ↑" if self._reversed else " ↓"
        heads = [f.title + (arrow if i == self._order else "") for i, f in enumerate(_FIELDS)]
        columns = [
            [(shorten(text, _WIDEST_CELL), ink) for text, ink in map(field.cell, self._shown)]
            for field in _FIELDS[1:]
        ]
        widths = [
            _width(head, cells) + _PADDING for head, cells in zip(heads[1:], columns, strict=True)
        ]
        names = session_names([entry.path for entry in self._shown])
        room = self.app.size.width - _FRAME - _PADDING
        while len(widths) > 2 and room - sum(widths) < _NARROWEST_NAME:
            del widths[-1], columns[-1]
        width = max(room - sum(widths), _NARROWEST_NAME) - (2 if self._marked else 0)
        first = [
            (f"◆ {name}", "accent") if entry.path in self._marked else (name, "")
            for entry, name in zip(self._shown, cut_apart(names, width), strict=True)
        ]
        return heads[: len(columns) + 1], [[*row] for row in zip(first, *columns, strict=True)]

    def _matches(self, entry: Listing) -> bool:
        if not self._words:
            return True
        texts = [*(field.cell(entry)[0] for field in _FIELDS), str(entry.path), _command(entry)]
        texts.append(codes(entry.session.verdict.findings))
        text = " ".join(texts).casefold()
        return all(word in text for word in self._words)

    def _draw_title(self, canvas: Canvas) -> None:
        live = sum(entry.live for entry in self._entries)
        count = counted(len(self._entries), "session")
        about = f"{len(self._shown)} of {count}" if self._words else count
        status.draw_title(canvas, "browse", [about], [(f"{live} live", "accent")] if live else [])

    def _draw_preview(self, canvas: Canvas) -> None:
        if entry := self.entry:
            box = Box(canvas)
            box.title(_network(entry)[0] or entry.name)
            problem = entry.session.message
            if problem:
                box.canvas.put(0, 0, problem.removeprefix(f"{entry.path} "), "warning")
            else:
                box.canvas.put(0, 0, shorten(_command(entry), box.canvas.width), "accent")
            box.canvas.put(0, 1, shorten(str(entry.path), box.canvas.width), "muted")
        else:
            canvas.message(
                "No session has these words" if self._words else "No sessions yet: n starts one"
            )

    def on_data_table_row_highlighted(self) -> None:
        self.redraw()

    def on_data_table_row_selected(self) -> None:
        self.action_open()

    def on_data_table_header_selected(self, event: DataTable.HeaderSelected) -> None:
        self.action_order(event.column_index)

    def on_input_changed(self, event: Input.Changed) -> None:
        self._words = event.value.casefold().split()
        self._arrange()

    def on_input_submitted(self) -> None:
        self._table.focus()

    def action_filter(self) -> None:
        self.query_one(Input).add_class("-shown").focus()

    def action_back(self) -> None:
        field = self.query_one(Input)
        if not field.has_class("-shown"):
            return super().action_back()
        field.remove_class("-shown").clear()
        return self.set_focus(self._table)

    def action_move(self, step: int) -> None:
        self._table.move_cursor(row=max(self._table.cursor_row + step, 0))

    def action_order(self, column: int) -> None:
        self._reversed = column == self._order and not self._reversed
        self._order = column
        self._arrange()

    def action_next_order(self) -> None:
        self.action_order(0 if self._order is None else (self._order + 1) % len(_FIELDS))

    def action_reverse(self) -> None:
        self._reversed = not self._reversed
        self._arrange()

    def action_mark(self) -> None:
        if entry := self.entry:
            if entry.path in self._marked:
                del self._marked[entry.path]
            else:
                self._marked[entry.path] = None
            self._arrange(keep_place=True)
            self.action_move(1)

    def action_open(self) -> None:
        if entry := self.entry:
            self.bench.open(entry.path)

    def action_compare(self) -> None:
        self.bench.open(*self._marked)


def _width(head: str, cells: Iterable[Span]) -> int:
    return max([len(head), *(length([cell]) for cell in cells)])


def _command(entry: Listing) -> str:
    """For a user's own model, its options."""
    if config := run_config(entry.session):
        return command_line(config)
    own = {k: v for k, v in entry.session.config.items() if k not in _OF_PROBING and v is not None}
    return " ".join(f"{name}={option_value(value)}" for name, value in own.items())
