"""A sweep, live or finished."""

from contextlib import suppress
from itertools import groupby
from pathlib import Path

from critlab.config import make_config
from critlab.errors import InputError
from critlab.formatting import duration
from critlab.report.sweep import seeds_counted
from critlab.runs.feed import Feed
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
        planned = "r2" if feed.sweep.options.get("loss") == "squared" else "accuracy"
        score = sweep_summary.score(feed.outcomes) if feed.trained else planned
        metric = score if trains and not is_phase_diagram else "chi"
        rows = sweep_summary.rows(feed.outcomes)
        super().__init__(SweepView(feed, trains, metric, score if trains else planned, rows=rows))

    def poll(self) -> float:
        view, feed, selected = self.view, self.view.feed, self.view.outcome
        if feed.poll():
            view.rows = sweep_summary.rows(feed.outcomes)
            # In a folder of sessions, runs come and go.
            view.selected = next((i for i, o in enumerate(feed.outcomes) if o is selected), 0)
            self.redraw()
        return max(_LIVE_POLL_SECONDS if feed.alive else _IDLE_POLL_SECONDS, self.rest_earned())

    def pages(self) -> list[Page[SweepView]]:
        return pages(self.view)

    def live_run(self) -> Path | None:
        return self.view.feed.folder if self.view.feed.alive else None

    def is_paused(self) -> bool:
        return self.view.feed.progress.state == "paused"

    def session_in_view(self) -> Session | None:
        sweep, run = self.view.feed.sweep, self.view.outcome.run
        if sweep.members:
            with suppress(InputError):
                return Feed(self.view.outcome.path, skim=True).session
            return None
        options = sweep.options_at(run.point, self.view.feed.folder) | {"seed": run.seed}
        return Session(origin="model" if options.get("model") else "built_in", config=options)

    def offers(self, action: str) -> bool:
        if action == "open":
            return self.view.outcome.state != "waiting"
        return super().offers(action)

    def draw_header(self, canvas: Canvas) -> None:
        feed = self.view.feed
        state = "finished" if all(outcome.complete for outcome in feed.outcomes) else "unfinished"
        if feed.alive or feed.counts()["running"]:
            state = "paused" if self.is_paused() else "running"
        axes = " × ".join(f"{len(axis.values)} {axis.name}" for axis in feed.sweep.axes)
        about = [axes, seeds_counted(feed.sweep)]
        status.draw_title(canvas, feed.name, about, status.badge(state))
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
        """To the next value of the first option, as far into its runs as this one is."""
        firsts = [outcome.run.point[:1] or at for at, outcome in enumerate(self.view.feed.outcomes)]
        groups = [list(same) for _, same in groupby(range(len(firsts)), firsts.__getitem__)]
        at = next(at for at, group in enumerate(groups) if self.view.selected in group)
        if 0 <= at + step < len(groups):
            self.action_select(groups[at + step][: self.view.selected - groups[at][0] + 1][-1])

    def action_select(self, index: int) -> None:
        self.view.selected = max(0, min(index, len(self.view.feed.outcomes) - 1))
        self.redraw()

    def action_next_metric(self) -> None:
        names = sweep_summary.metrics_in(self.view.feed.outcomes)
        at = names.index(self.view.metric) if self.view.metric in names else -1
        self.view.metric = names[(at + 1) % len(names)]
        self.redraw()

    def action_open(self) -> None:
        self.bench.open(self.view.outcome.path)


def _trains(feed: SweepFeed) -> bool:
    sweep = feed.sweep
    if sweep.members:
        return feed.trained or not feed.complete
    try:
        return make_config(sweep.given_at(feed.outcomes[-1].run.point)).epochs > 0
    except InputError:
        return True
