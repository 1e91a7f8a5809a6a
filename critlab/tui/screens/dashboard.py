"""The dashboard: live view, attach, replay and compare are this one screen."""

import time
from collections.abc import Sequence
from pathlib import Path

from critlab.formatting import counted, printable
from critlab.report import readout
from critlab.report.health import layer_index, measure_behind, problems
from critlab.report.names import session_names
from critlab.runs.feed import Feed
from critlab.session.live import LIVE_STATES
from critlab.session.records import Finding, Session
from critlab.session.traces import LOSS, last_step
from critlab.tui import findings, status
from critlab.tui.actions import bindings
from critlab.tui.drawing.box import Memo
from critlab.tui.drawing.canvas import Canvas, fitting, length, shorten, wrap
from critlab.tui.page import Page
from critlab.tui.panels import expansion, traces, words
from critlab.tui.panels.general import measure_panel
from critlab.tui.panels.maps import mapped_snapshot
from critlab.tui.panels.pages import MAPS, TRACES, layer_page, pages
from critlab.tui.screens.playback import PlaybackScreen
from critlab.tui.view import View

_POLL_SECONDS = {"starting": 0.1, "running": 0.4, "paused": 0.5}
_IDLE_POLL_SECONDS = 2.0  # an ended run may be resumed from another shell
_CATCH_UP_SECONDS = 0.01
_CELLS_PER_SECOND = 5_000  # of repainting, at about five bytes each
_NEED_A_SNAPSHOT = {"seek", "move", "select", "pick_finding"}
_ON_PANELS = {"page", "focus_panel", "zoom", "flip_axis"}
_NEED_HISTORY = {"step", "leap", "health_change", "layer_history"}
_BANNER_LINES = ((26, 7), (19, 4), (11, 2), (0, 1))  # at most, by the lines above the timeline


class Dashboard(PlaybackScreen):
    SCOPES = ("every", "panels", "session")
    BINDINGS = bindings(SCOPES)

    def __init__(self, feeds: Sequence[Feed], play: bool = False, each: bool = False) -> None:
        names = session_names([feed.path for feed in feeds])
        super().__init__(View([feed.session for feed in feeds], names, each=each))
        self.feeds = feeds
        self._play_at_once = play
        self._in_layer = False
        self._pages = Memo()
        self._drawn, self._alarms_drawn = self._news(), self._alarms()
        self._opened = self._next_repaint = time.monotonic()

    @property
    def feed(self) -> Feed:
        return next(feed for feed in self.feeds if feed.session is self.view.session)

    def on_mount(self) -> None:
        if self._play_at_once and self.offers("play"):
            self.action_play()

    def poll(self) -> float:
        view = self.view
        for feed in self.feeds:
            feed.poll()
        view.sessions = [feed.session for feed in self.feeds]
        if view.layer is not None and view.layer >= view.depth:
            view.layer, self._in_layer = None, False
        if view.cursor is not None and (view.last < 0 or view.cursor >= view.end):
            view.cursor = None  # training went back to a checkpoint
        judged = self.timeline.update(view.session)
        behind = any(feed.behind for feed in self.feeds)
        if self.feed.error:
            self.bench.refused(self, self.feed, self.feed.error)
        elif view.last < 0:
            self.redraw()
        elif self._drawn == self._news():
            self.redraw("header", "progress")
        elif behind:
            self.redraw("progress")
        elif self._may_wait():
            self.redraw("header", "progress")
        else:
            self._drawn, self._alarms_drawn = self._news(), self._alarms()
            self.redraw()
            rest = max(self.size.area / _CELLS_PER_SECOND, self.rest_earned())
            self._next_repaint = time.monotonic() + rest
        if behind or not judged:
            return _CATCH_UP_SECONDS
        if view.last < 0 and self.feed.state == "running":
            return _POLL_SECONDS["starting"]
        return min(_POLL_SECONDS.get(feed.state, _IDLE_POLL_SECONDS) for feed in self.feeds)

    def _news(self) -> list[tuple[object, ...]]:
        """What the panels show of the feeds."""
        return [
            (s, len(s.snapshots), last_step(s), s.verdict, len(s.alerts), feed.state)
            for feed in self.feeds
            for s in [feed.session]
        ]

    def _alarms(self) -> list[tuple[object, ...]]:
        return [
            (len(s.alerts), [(each.code, each.severity) for each in problems(s.verdict)])
            for s in self.view.sessions
        ]

    def _may_wait(self) -> bool:
        """Panels give way to training, but a finding that comes or goes is shown at once."""
        is_resting = self.feed.state == "running" and time.monotonic() < self._next_repaint
        return is_resting and self._alarms_drawn == self._alarms()

    def _every_page(self) -> tuple[list[Page[View]], Page[View]]:
        view = self.view
        counts = [(len(s.snapshots), len(s.traces), bool(s.alerts)) for s in view.sessions]
        depends_on = (*view.sessions, counts, view.session.status, view.log_time)
        return self._pages.get(depends_on, lambda: (pages(view), layer_page(view)))

    def pages(self) -> list[Page[View]]:
        return self._every_page()[0]

    @property
    def page(self) -> Page[View]:
        return self._every_page()[1] if self._in_layer else super().page

    @property
    def steps_finely(self) -> bool:
        return self.page.name == TRACES

    def session_in_view(self) -> Session:
        return self.view.session

    def live_run(self) -> Path | None:
        steerable = self.feed.state in LIVE_STATES and not self.view.comparing
        return self.feed.path if steerable else None

    def is_paused(self) -> bool:
        return self.feed.state == "paused"

    def offers(self, action: str) -> bool:
        view, live = self.view, self.live_run() is not None
        if action in _NEED_HISTORY:
            return view.has_history
        if action in _NEED_A_SNAPSHOT | _ON_PANELS:
            return view.last >= 0
        if action in ("next_image", "enlarge_next"):
            return self.page.name == MAPS
        if action in ("open_finding", "next_finding", "copy_command"):
            return self._offers_for_finding(action)
        offered = {
            "play": not live and not self.playing and view.has_history,
            "halt": self.playing,
            "flip_seeds": view.comparing and (view.each or view.comparison.has_seeds),
            "follow": live and view.cursor is not None,
            "last": not live and view.has_history,
            "back": self._in_layer or view.layer is not None or super().offers("back"),
        }
        return offered.get(action, True)

    def _offers_for_finding(self, action: str) -> bool:
        finding = self._finding()
        if finding is None or action == "copy_command":
            return bool(finding and finding.command)
        if action == "next_finding":
            return len(self.view.verdict.findings) > 1
        # Once a layer is selected, Enter shows its history, unless there is none.
        free = self.view.layer is None or not self.view.has_history
        return free or self.panel is words.readout

    def draw_banner(self, canvas: Canvas) -> int:
        view, feed = self.view, self.feed
        if view.comparing:
            return 0
        most = next(lines for height, lines in _BANNER_LINES if canvas.height >= height)
        lines = findings.banner(view, canvas.width, most)
        canvas.part(height=len(lines)).link("open_finding")
        # A finding says why a run diverged. Only the message says why one died.
        if feed.state in ("dead", "failed") or (feed.state == "diverged" and not lines):
            message = wrap(feed.session.message, canvas.width)[:most]
            lines += [[(line, "failing")] for line in message]
        for y, spans in enumerate(lines):
            canvas.spans(0, y, spans)
        return len(lines)

    def explanation(self) -> tuple[str, str]:
        name, about = super().explanation()
        view = self.view
        if view.comparing or view.last < 0:
            return name, about
        paragraphs = [about]
        if finding := self._finding():
            paragraphs.append(findings.for_help(finding))
        if self.panel is words.readout:
            paragraphs += readout.details(view.session, view.snapshot, view.verdict)
        return name, "\n\n".join(paragraphs)

    def _finding(self) -> Finding | None:
        """The one that Enter goes to, and whose command is copied."""
        view = self.view
        if view.comparing or view.last < 0:
            return None
        in_readout = view.finding if self.panel is words.readout else None
        return in_readout or findings.leading(view)

    def draw_header(self, canvas: Canvas) -> None:
        view, feed = self.view, self.feed
        state = "replay" if self.playing else feed.state
        if view.comparing:
            about = [counted(len(view.sessions), "session")]
            status.draw_title(canvas, "compare", about, status.badge(state) if self.playing else [])
            canvas.put(1, 1, shorten(view.comparison.what_differs(), canvas.width - 2))
            return
        about = readout.describe(view.session)
        status.draw_title(
            canvas, feed.path.stem, about, status.badge(state), status.device_words(feed)
        )
        if view.last >= 0:
            status.draw_verdict(canvas.part(0, 1), view, feed)

    def draw_board(self, canvas: Canvas) -> None:
        if self.view.last >= 0:
            return super().draw_board(canvas)
        progress = self.feed.progress
        if self.feed.state not in LIVE_STATES:
            return canvas.message(f"Nothing was measured. {self.feed.session.message}", "")
        doing = progress.activity or ("Measuring" if self.view.session.layers else "Starting")
        seconds = int(time.monotonic() - self._opened)
        waited = f" {seconds}s" if seconds > 2 else ""
        return canvas.message(f"{doing.rstrip('.')}…{waited}", "accent")

    def draw_progress(self, canvas: Canvas) -> None:
        if self.view.last < 0:
            return
        line = canvas.part(1, 0, canvas.width - 2)
        # Where and how long come before the length of the line; the rest comes after it.
        groups = status.progress_words(self.feed, self.view)
        needed, extra = fitting(groups[:2], line.width * 2 // 3, " · "), line.width // 3
        where = max(needed, fitting(groups, extra, " · "), key=length)
        line.right(0, where)
        # The line keeps its length while the numbers beside it change theirs.
        room = -(-(length(where) + 2) // 4) * 4
        self.timeline.draw(line.part(width=line.width - room), self.view, self.feed.progress.step)

    def action_move(self, step: int) -> None:
        view = self.view
        listed = view.verdict.findings if self.panel is words.readout else []
        place = listed.index(view.finding) + step if view.finding in listed else -1
        if 0 <= place < len(listed) and not self.scrolled:
            self.action_pick_finding(place)
        elif self.scroll_panel(step) or listed:
            self.redraw("board")
        elif self.page.name == TRACES:
            self.focus_row(step)
        elif view.layer is None:
            self.action_select(0 if step > 0 else view.depth - 1)
        else:
            self.action_select(view.layer + step)

    def action_pick_finding(self, index: int) -> None:
        if listed := self.view.verdict.findings:
            self.view.code = listed[index % len(listed)].code
            self.redraw()

    def action_next_finding(self) -> None:
        if finding := self.view.finding:
            self.action_pick_finding(self.view.verdict.findings.index(finding) + 1)

    def action_open_finding(self) -> None:
        """Go to its layer and step, and to the panel in which it can be seen."""
        view, finding = self.view, self._finding()
        if finding is None:
            return
        session, measure = view.session, measure_behind(finding)
        view.code, view.layer = finding.code, layer_index(session, finding)
        self.action_seek(min(finding.step, view.end))
        seen = measure_panel(measure) if measure and view.has([measure.key]) else expansion.product
        # With no snapshot of it, only the traces show what happened.
        is_unseen = view.snapshot.step < finding.step and LOSS in session.traces
        self.show_panel(traces.trace_panel(LOSS) if is_unseen else seen)

    def action_copy_command(self) -> None:
        if (finding := self._finding()) and finding.command:
            command = printable(finding.command)
            self.app.copy_to_clipboard(command)
            self.notify(f"Sent to the terminal's clipboard:\n{command}", markup=False)

    def action_select(self, layer: int) -> None:
        self.view.layer = max(0, min(layer, self.view.depth - 1))
        self.redraw()

    def action_layer_history(self) -> None:
        view = self.view
        self._in_layer, self.zoomed = not self._in_layer, False
        worst = view.verdict.worst_layer or 0
        self.action_select(worst if view.layer is None else view.layer)

    def action_page(self, number: int) -> None:
        self._in_layer = False
        super().action_page(number)

    def action_back(self) -> None:
        if self.zoomed or not (self._in_layer or self.view.layer is not None):
            return super().action_back()
        if not self._in_layer:
            self.view.layer = None
        self._in_layer = False
        return self.redraw()

    def action_swap_unit(self) -> None:
        self.view.raw = not self.view.raw
        self.redraw()

    def action_flip_seeds(self) -> None:
        self.view.each = not self.view.each
        self.redraw()

    def action_flip_time(self) -> None:
        self.view.log_time = not self.view.log_time
        self.redraw()

    def action_next_image(self) -> None:
        self.view.image += 1
        self.redraw()

    def action_enlarge(self, index: int) -> None:
        self.view.enlarged = index if self.view.enlarged is None else None
        self.redraw()

    def action_enlarge_next(self) -> None:
        view = self.view
        following = 0 if view.enlarged is None else view.enlarged + 1
        mapped = mapped_snapshot(view)
        count = len(mapped.maps[0].classes) if mapped else 0
        view.enlarged = following if following < count else None
        self.redraw()
