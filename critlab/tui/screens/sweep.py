"""A sweep, live or finished."""

from pathlib import Path

from critlab.config import make_config
from critlab.errors import InputError
from critlab.formatting import counted, duration
from critlab.session.records import Session
from critlab.sweeps import summary as sweep_summary
from critlab.sweeps.feed import SweepFeed
from critlab.tui import status
from critlab.tui.actions import bindings
from critlab.tui.drawing.canvas import Canvas, fitting
from critlab.tui.drawing.inks import HEALTH_INKS, HEALTH_SIGNS
from critlab.tui.page import Page
from critlab.tui.panels.sweep import SweepView, pages
from critlab.tui.screens.paged import PagedScreen

_LIVE_POLL_SECONDS = 1.0
_IDLE_POLL_SECONDS = 3.0


class SweepScreen(PagedScreen[SweepView]):
    SCOPES = ("every", "panels", "sweep")
    BINDINGS = bindings(SCOPES)

    def __init__(self, folder: Path) -> None:
        feed = SweepFeed(folder)
        trains = _trains(feed)
        is_phase_diagram = feed.sweep.scale_axis is not None and not feed.sweep.trainable
        metric = "accuracy" if trains and not is_phase_diagram else "chi"
        super().__init__(SweepView(feed, trains, metric, rows=sweep_summary.rows(feed.outcomes)))

    def poll(self) -> float:
        feed = self.view.feed
        if feed.poll():
            self.view.rows = sweep_summary.rows(feed.outcomes)
            self.redraw()
        return max(_LIVE_POLL_SECONDS, self.rest_earned()) if feed.alive else _IDLE_POLL_SECONDS

    def pages(self) -> list[Page[SweepView]]:
        return pages(self.view)

    def live_run(self) -> Path | None:
        return self.view.feed.folder if self.view.feed.alive else None

    def is_paused(self) -> bool:
        return self.view.feed.progress.state == "paused"

    def session_in_view(self) -> Session:
        sweep, run = self.view.feed.sweep, self.view.outcome.run
        options = sweep.options_at(run.point, self.view.feed.folder) | {"seed": run.seed}
        return Session(origin="built_in", config=options)

    def offers(self, action: str) -> bool:
        if action == "open":
            return self.view.outcome.state != "waiting"
        return super().offers(action)

    def draw_header(self, canvas: Canvas) -> None:
        feed = self.view.feed
        state = "finished" if all(outcome.complete for outcome in feed.outcomes) else "unfinished"
        if feed.alive:
            state = "paused" if self.is_paused() else "running"
        axes = " × ".join(f"{len(axis.values)} {axis.name}" for axis in feed.sweep.axes)
        about = [axes, counted(len(feed.sweep.seeds), "seed")]
        status.draw_title(canvas, feed.folder.name, about, status.badge(state))
        counts = (
            [(f"{count:,}", "bold"), (f" {state}", status.STATE_INKS.get(state, "muted"))]
            for state, count in feed.counts().items()
        )
        healths = sweep_summary.healths(feed.outcomes)
        verdicts = (
            [
                (
                    f"{HEALTH_SIGNS[health]} {healths[health]:,} {health}",
                    f"bold {HEALTH_INKS[health]}",
                )
            ]
            for health in sweep_summary.WORST_FIRST
            if healths[health]
        )
        line = canvas.part(1, 1, canvas.width - 2)
        x = line.spans(0, 0, fitting(verdicts, line.width))
        line.right(0, fitting(counts, line.width - x - 2, " · "))

    def draw_progress(self, canvas: Canvas) -> None:
        feed, line = self.view.feed, canvas.part(1, 0, canvas.width - 2)
        groups = [[(f"{feed.done:4.0%}", "bold")]]
        if feed.alive and feed.progress.seconds_left is not None:
            groups.append([(duration(feed.progress.seconds_left), ""), (" left", "muted")])
        elif feed.alive and not feed.done:
            groups.append([(feed.progress.activity, "accent")])
        width = line.right(0, fitting(groups, line.width * 2 // 3, " · ")) - 2
        line.put(0, 0, "─" * width, "faint")
        line.put(0, 0, "━" * round(width * feed.done), "accent")

    def action_move(self, step: int) -> None:
        self.action_select(self.view.selected + step)

    def action_stride(self, step: int) -> None:
        sweep = self.view.feed.sweep
        stride = sweep.run_count // len(sweep.axes[0].values) if sweep.axes else 1
        if 0 <= self.view.selected + step * stride < sweep.run_count:
            self.action_move(step * stride)

    def action_select(self, index: int) -> None:
        self.view.selected = max(0, min(index, len(self.view.feed.outcomes) - 1))
        self.redraw()

    def action_next_metric(self) -> None:
        names = sweep_summary.metrics_in(self.view.feed.outcomes)
        self.view.metric = names[(names.index(self.view.metric) + 1) % len(names)]
        self.redraw()

    def action_open(self) -> None:
        self.bench.open(self.view.outcome.path)


def _trains(feed: SweepFeed) -> bool:
    sweep = feed.sweep
    try:
        return make_config(sweep.options, sweep.settings(feed.outcomes[-1].run.point)).epochs > 0
    except InputError:
        return True
