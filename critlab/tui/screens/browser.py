"""The session browser."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from textual.app import ComposeResult
from textual.widgets import Input

from critlab.config import command_line
from critlab.diagnose.remedies import run_config
from critlab.formatting import MISSING, counted, duration, number, percent
from critlab.report.health import codes, current_phase, top_code
from critlab.runs.catalogue import Listing, list_sessions
from critlab.session.records import Session
from critlab.tui import status
from critlab.tui.actions import bindings
from critlab.tui.drawing.box import Box
from critlab.tui.drawing.canvas import Canvas, Span, shorten
from critlab.tui.drawing.table import Column, draw_table
from critlab.tui.drawing.widget import Drawing
from critlab.tui.screens.base import BenchScreen

_ABOUT = """Live runs come first, then saved sessions and sweeps from the newest, then the examples.
Health and the finding are those of the last snapshot: +2 says that two more findings follow.

The filter keeps the sessions that have all its words somewhere in their row, their path or their
command, such as "tanh failing". Mark two or more sessions to compare them."""
_REFRESH_SECONDS = 2.0


@dataclass(frozen=True)
class _Field:
    title: str
    cell: Callable[[Listing], Span]
    size: Callable[[Listing], float | None] | None = None  # what a numeric column sorts by

    def sort_key(self, entry: Listing) -> Any:
        if self.size is None:
            return self.cell(entry)[0].casefold()
        size = self.size(entry)
        return (size is None, -(size or 0))


def _age(entry: Listing) -> Span:
    age = duration(max(time.time() - entry.modified, 10)).split()[0]
    return "example" if entry.example else "now" if entry.live else age, "muted"


def _network(entry: Listing) -> Span:
    about = entry.session.notes if entry.is_sweep else status.describe(entry.session)
    return " · ".join(about), "muted"


_FIELDS = (
    _Field("session", lambda e: (e.name, "")),
    _Field("status", lambda e: (e.status, status.STATE_INKS.get(e.status, "muted"))),
    _Field("health", lambda e: status.health_word(e.session.verdict.health)),
    _Field("finding", lambda e: (top_code(e.session.verdict), "muted")),
    _Field(
        "net gain",
        lambda e: (number(e.session.verdict.net_gain), ""),
        lambda e: e.session.verdict.net_gain,
    ),
    _Field("accuracy", lambda e: (percent(e.accuracy), ""), lambda e: e.accuracy),
    _Field("age", _age, lambda e: e.modified),
    _Field("network", _network),
    _Field("phase", lambda e: (current_phase(e.session) or MISSING, "muted")),
    _Field("rank", lambda e: (e.session.verdict.rank or MISSING, "muted")),
)


class Browser(BenchScreen):
    SCOPES = ("every", "browser")
    BINDINGS = bindings(SCOPES)

    def __init__(self) -> None:
        super().__init__()
        self._entries = list_sessions()
        self._shown = self._entries
        self._selected = 0
        self._marked: dict[Path, None] = {}
        self._order: int | None = None  # index into _FIELDS
        self._reversed = False
        self._words: list[str] = []

    @property
    def entry(self) -> Listing | None:
        return self._shown[self._selected] if self._shown else None

    def compose(self) -> ComposeResult:
        yield Drawing(self._draw_title, id="title")
        yield Input(placeholder="Filter by any words", id="filter")
        yield Drawing(self._draw_table, id="board")
        yield Drawing(self._draw_preview, id="preview")
        yield Drawing(self.draw_footer, id="footer")

    def poll(self) -> float:
        started = time.process_time()
        self._entries = list_sessions()
        self._arrange(keep_place=True)
        # Listing costs in proportion to the sessions, so many are listed less often.
        return max(_REFRESH_SECONDS, 300 * (time.process_time() - started))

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
        self._selected = paths.index(before.path) if stays and before else 0
        self.redraw()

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

    def _draw_table(self, canvas: Canvas) -> None:
        box = Box(canvas, focused=True)
        box.title("Sessions", [(f"{len(self._marked)} marked", "accent")] if self._marked else [])
        if not self._shown:
            reason = (
                "No session has these words" if self._words else "No sessions yet: n starts one"
            )
            return box.canvas.message(reason)
        arrow = " ↑" if self._reversed else " ↓"
        columns = [
            Column(
                field.title + (arrow if i == self._order else ""), bool(field.size), f"order({i})"
            )
            for i, field in enumerate(_FIELDS)
        ]

        def cells(index: int) -> list[Span]:
            entry = self._shown[index]
            name, *rest = (field.cell(entry) for field in _FIELDS)
            return [(f"◆ {entry.name}", "accent") if entry.path in self._marked else name, *rest]

        return draw_table(box.canvas, columns, len(self._shown), cells, self._selected, True)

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

    def on_input_changed(self, event: Input.Changed) -> None:
        self._words = event.value.casefold().split()
        self._arrange()

    def on_input_submitted(self) -> None:
        self.set_focus(None)

    def action_filter(self) -> None:
        self.query_one(Input).add_class("-shown").focus()

    def action_back(self) -> None:
        field = self.query_one(Input)
        if not field.has_class("-shown"):
            return super().action_back()
        field.remove_class("-shown").clear()
        return self.set_focus(None)

    def action_move(self, step: int) -> None:
        self.action_select(self._selected + step)

    def action_select(self, index: int) -> None:
        self._selected = max(0, min(index, len(self._shown) - 1))
        self.redraw()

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
        path = self._shown[self._selected].path
        if path in self._marked:
            del self._marked[path]
        else:
            self._marked[path] = None
        self.action_move(1)

    def action_open(self) -> None:
        self.bench.open(self._shown[self._selected].path)

    def action_compare(self) -> None:
        self.bench.open(*self._marked)


def _command(entry: Listing) -> str:
    config = run_config(entry.session)
    return command_line(config) if config else ""
