"""What a sweep keeps of one run: a few metrics, not the session."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from critlab.config import input_files
from critlab.diagnose.verdict import health_at
from critlab.runs.feed import Feed
from critlab.session.live import State
from critlab.session.records import Bin, Health, Verdict, recorded
from critlab.session.sweep import Run
from critlab.session.traces import GRADIENT_NORM, LOSS, RATE, latest
from critlab.sweeps.metrics import Metrics, metrics_of

_LOSS_WINDOWS = 60


class Moment(NamedTuple):
    """Of one snapshot."""

    step: int
    epoch: float
    metrics: Metrics


@dataclass
class Outcome:
    """How far one run has come."""

    run: Run
    path: Path
    state: State = "waiting"
    message: str = ""  # why it stopped, diverged or failed
    foreign: bool = False  # its file holds some other run, which is neither counted nor replaced
    readable: bool = False  # it has a session of its own
    verdict: Verdict = field(default_factory=Verdict)
    start: Health | None = None  # the verdict before any training
    done: float = 0.0  # the share of its steps
    seconds: float = 0.0
    history: list[Moment] = field(default_factory=list)
    losses: list[tuple[int, float | None]] = field(default_factory=list)  # of training, by step
    scalars: Metrics = field(default_factory=dict)  # the latest of those that a user logged
    files: dict[str, str] = field(default_factory=dict)  # that it read, by option

    @property
    def complete(self) -> bool:
        """Whether it has its result. Diverging is one."""
        return self.state in ("finished", "diverged")

    def latest(self, metric: str) -> float | None:
        return self.history[-1].metrics[metric] if self.history else None

    def clear(self, problem: str) -> None:
        vars(self).update(vars(Outcome(self.run, self.path)))
        self.state, self.message = "failed" if problem else "waiting", problem

    def take(self, feed: Feed, has_grown: bool) -> None:
        """If its session `has_grown` since the last time, only the new snapshots are read."""
        session, live = feed.session, feed.alive
        known = self.history if has_grown else []
        fresh = session.snapshots[len(known) :]
        if fresh and not known:
            trained = len(fresh) > 1 or live
            self.start = health_at(session, fresh[0]) if trained else session.verdict.health
        measured = zip(fresh, metrics_of(session, fresh), strict=True)
        self.history = known + [Moment(new.step, new.epoch, values) for new, values in measured]
        self.losses = _in_windows(session.traces.get(LOSS, []))
        self.scalars = {
            name: recorded(latest(trace))
            for name, trace in session.traces.items()
            if name not in (LOSS, RATE, GRADIENT_NORM, "accuracy", "test_loss")
        }
        self.files = input_files(session.config)
        self.state = "running" if live else session.status
        self.message, self.verdict = session.message, session.verdict
        self.foreign, self.readable = False, True
        if feed.state != "starting":  # a run that is being continued has not lost its steps
            self.seconds, total = feed.progress.seconds, feed.progress.total_steps
            self.done = min(1, feed.progress.step / total) if total else 0.0


def _in_windows(trace: list[Bin]) -> list[tuple[int, float | None]]:
    """The mean of each stretch of steps, at its end."""
    width = trace[-1].last // _LOSS_WINDOWS + 1 if trace else 1
    means = []
    for _, window in itertools.groupby(trace, lambda each: (each.last - 1) // width):
        total, count = 0.0, 0
        for each in window:
            total += each.total
            count += each.count
        means.append((each.last, total / count if count else None))
    return means
