"""One reader for a sweep, live or finished. Of each run it keeps a few metrics, not the session."""

import os
import statistics
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from critlab.config import OPTIONS, make_config
from critlab.config.resolve import has_effect
from critlab.diagnose.verdict import health_at
from critlab.errors import InputError
from critlab.formatting import option_value
from critlab.runs.feed import Feed
from critlab.session.live import Progress, State, read_live
from critlab.session.records import Health, Session, Verdict
from critlab.session.storage import JOURNAL, LIVE, StrPath, is_session, session_path
from critlab.session.sweep import MANIFEST, Run, read_sweep
from critlab.sweeps.metrics import Metrics, metrics_of

_MAKE_WAY = "Move it out of the folder, with its checkpoint, to have the run done."


@dataclass
class Outcome:
    """How far one run has come."""

    run: Run
    path: Path
    state: State = "waiting"
    message: str = ""  # why it stopped, diverged or failed
    foreign: bool = False  # its file holds some other run, which is neither counted nor replaced
    verdict: Verdict = field(default_factory=Verdict)
    start: Health | None = None  # the verdict before any training
    done: float = 0.0  # the share of its steps
    seconds: float = 0.0
    history: list[tuple[float, Metrics]] = field(default_factory=list)  # by epoch

    @property
    def complete(self) -> bool:
        """Whether it has its result. Diverging is one."""
        return self.state in ("finished", "diverged")

    def clear(self, problem: str) -> None:
        self.state, self.message = "failed" if problem else "waiting", problem
        self.verdict, self.done, self.history, self.foreign = Verdict(), 0.0, [], False
        self.start = None

    def latest(self, metric: str) -> float | None:
        return self.history[-1][1][metric] if self.history else None


def _modified(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return None


class SweepFeed:
    """`poll` costs one listing of the folder, and reads only the runs that are live or new."""

    def __init__(self, folder: StrPath, seeds: list[int] | None = None) -> None:
        """With `seeds`, the folder's other runs are left out."""
        self.folder = session_path(folder)
        self.sweep = read_sweep(self.folder)
        if seeds is not None:
            self.sweep = replace(self.sweep, seeds=seeds)
        self.outcomes = [Outcome(run, self.folder / run.file) for run in self.sweep.runs()]
        self.manifest = self.folder / MANIFEST  # pause and stop requests go to this path
        self.alive = False  # a process is working through the runs
        self.progress = Progress()  # of that process; its steps are runs
        self._seen: dict[str, tuple[int | None, ...]] = {}
        self._followed: dict[str, Feed] = {}
        self.poll()

    def poll(self) -> bool:
        """Whether anything has changed."""
        before = (self.alive, self.progress)
        try:
            # Asked first, so that a sweep that has ended is never seen without its last runs.
            status = read_live(self.manifest)
            with os.scandir(self.folder) as entries:
                files = {entry.name: entry.inode() for entry in entries}
        except OSError:
            self.alive = False
            return before[0]
        self.alive = status is not None and status.alive
        if status and status.progress:
            self.progress = status.progress
        changed = before != (self.alive, self.progress)
        for outcome in self.outcomes:
            name = outcome.run.file
            marks: tuple[int | None, ...] = (
                files.get(name),
                files.get(name + JOURNAL),
                files.get(name + LIVE),
            )
            if marks[0] and not outcome.complete:
                # A run that is continued between two polls can get its old inode back.
                marks += (_modified(outcome.path),)
            if name in self._followed or marks != self._seen.get(name, (None, None, None)):
                changed |= self.refresh(outcome)
                self._seen[name] = marks[:3] if outcome.complete else marks
        return changed

    def counts(self) -> Counter[State]:
        return Counter(outcome.state for outcome in self.outcomes)

    @property
    def complete(self) -> bool:
        return all(outcome.complete for outcome in self.outcomes)

    @property
    def trained(self) -> bool:
        """If not, accuracy and loss say nothing."""
        return any(len(outcome.history) > 1 for outcome in self.outcomes)

    @property
    def done(self) -> float:
        """The share of the whole sweep."""
        return statistics.fmean(1 if o.complete else o.done for o in self.outcomes)

    def _difference(self, run: Run, session: Session) -> str | None:
        """How a session differs from the run whose name it has, as after `resume --epochs`."""
        sweep, inputs = self.sweep, self.sweep.inputs_at(run.point)
        if session.config and session.origin != "built_in":
            return "it is of a user's model"
        for name, file in inputs.items():
            read = session.inputs.get(name)
            if not read or file.checksum not in ("", read.checksum):
                return f"it read another --{name} file"
        try:
            config = make_config(sweep.options, sweep.settings(run.point), {"seed": run.seed})
        except InputError:  # options of another version
            return None
        for name, wanted in config.to_dict().items():
            found = session.config.get(name, wanted)
            matters = OPTIONS[name].group != "Place" and name not in inputs and wanted != "auto"
            if found != wanted and matters and has_effect(name, config):
                return f"its {name} is {option_value(found)}, not {option_value(wanted)}"
        return None

    def refresh(self, outcome: Outcome) -> bool:
        """Read one run again. Whether it may have changed."""
        feed = self._followed.pop(outcome.run.file, None)
        followed = feed.session if feed else None
        try:
            changed = feed is None or feed.poll()
            feed = feed or Feed(outcome.path)
            feed.catch_up()
        except InputError as error:
            outcome.clear(str(error) if is_session(outcome.path) else "")
            return True
        session, live = feed.session, feed.alive
        if session.snapshots and (difference := self._difference(outcome.run, session)):
            outcome.clear(f"It is not this sweep's run: {difference}. {_MAKE_WAY}")
            outcome.foreign = True
            return True
        outcome.foreign = False
        if live:
            self._followed[outcome.run.file] = feed
        known = outcome.history if session is followed else []
        fresh = session.snapshots[len(known) :]
        if fresh and not known:
            trained = len(fresh) > 1 or live
            outcome.start = health_at(session, fresh[0]) if trained else session.verdict.health
        outcome.history = known + [(new.epoch, metrics_of(session, new)) for new in fresh]
        outcome.state = "running" if live else session.status
        outcome.message, outcome.verdict = session.message, session.verdict
        if feed.state != "starting":  # a run that is being continued has not lost its steps
            outcome.seconds = feed.progress.seconds
            outcome.done = min(1, feed.progress.step / (feed.progress.total_steps or 1))
        return changed
