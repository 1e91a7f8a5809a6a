"""One reader for a sweep, live or finished: its own folder, one file, or any folder of sessions."""

import os
import statistics
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from critlab.config import OPTIONS, make_config
from critlab.config.resolve import has_effect
from critlab.errors import InputError
from critlab.formatting import listed, option_value
from critlab.runs.feed import Feed
from critlab.session.kinds import entries, is_session_file, is_sweep_file, sessions_level
from critlab.session.live import Progress, State, read_live
from critlab.session.records import Session
from critlab.session.storage import JOURNAL, LIVE, StrPath, is_session, session_path
from critlab.session.sweep import MANIFEST, Point, Run, is_sweep, read_sweep
from critlab.session.sweep_file import read_sweep_file
from critlab.sweeps import summary
from critlab.sweeps.gather import Options, gathered, options_of
from critlab.sweeps.outcome import Outcome

_MAKE_WAY = "Move it out of the folder, with its checkpoint, to have the run done."


def _modified(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return None


class SweepFeed:
    """`poll` costs one listing of the folder, and reads only the runs that are live or new."""

    def __init__(self, folder: StrPath, seeds: list[int] | None = None) -> None:
        """With `seeds`, the other runs in a sweep's own folder are left out."""
        self.folder = session_path(folder)  # or the file that stands for it
        self.manifest = self.folder / MANIFEST  # pause and stop requests go to this path
        self.alive = False  # a process is working through the runs
        self.progress = Progress()  # of that process; its steps are runs
        self.outcomes: list[Outcome] = []
        self._rows: list[summary.Row] | None = None
        self._seen: dict[str, tuple[int | None, ...]] = {}
        self._followed: dict[str, Feed] = {}
        self._wanted: dict[Point, dict[str, Any]] = {}
        # Of a folder with no manifest: every JSON file, and the options of those that are runs.
        self._candidates: dict[str, Outcome] = {}
        self._options: dict[str, Options] = {}
        self._level: int | None = None
        self._is_file = self.folder.is_file()
        if self._is_file:
            self._read_file()
        elif is_sweep(self.folder):
            sweep = read_sweep(self.folder)
            self.sweep = sweep if seeds is None else replace(sweep, seeds=seeds)
            self.outcomes = [Outcome(run, self.folder / run.file) for run in self.sweep.runs()]
        else:
            self._level = sessions_level(self.folder)
            if self._level is None:
                raise InputError(f"{self.folder} holds no sessions. `critlab list` shows them all.")
        self.poll()

    @property
    def name(self) -> str:
        return self.folder.name.removesuffix(".json")

    def is_made_of(self, path: Path) -> bool:
        planned = [self.manifest] if self._level is None else []
        return path in (self.folder, *planned, *(outcome.path for outcome in self.outcomes))

    def _read_file(self) -> None:
        self.sweep, _, missing = read_sweep_file(self.folder)
        self.outcomes = [Outcome(run, self.folder / run.file) for run in self.sweep.runs()]
        for outcome in self.outcomes:
            if outcome.run.file in missing:
                outcome.clear(missing[outcome.run.file])
            else:
                self.refresh(outcome)

    def poll(self) -> bool:
        """Whether anything has changed."""
        if self._is_file:
            return False
        if self._level is not None:
            return self._gather(self._level)
        before = (self.alive, self.progress)
        try:
            # Asked first, so that a sweep that has ended is never seen without its last runs.
            status = read_live(self.manifest)
            with os.scandir(self.folder) as found:
                files = {entry.name: entry.inode() for entry in found}
        except OSError:
            self.alive = False
            return before[0]
        self.alive = status is not None and status.alive
        if status and status.progress:
            self.progress = status.progress
        return self._refresh_changed(self.outcomes, files) or before != (self.alive, self.progress)

    def _refresh_changed(self, outcomes: list[Outcome], files: dict[str, int]) -> bool:
        changed = False
        for outcome in outcomes:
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

    def _gather(self, level: int) -> bool:
        """Sessions come and go, and the axes with them. If all go, the last ones stay in view."""
        files = {name: entry.inode() for name, entry in entries(self.folder, level)}
        before = self._candidates.keys(), self._options.copy()
        self._candidates = {
            name: self._candidates.get(name) or Outcome(Run(name, (), None), self.folder / name)
            for name in sorted(files)
            if name.endswith(".json")
        }
        for name in before[0] - self._candidates.keys():
            for known in (self._seen, self._followed, self._options):
                known.pop(name, None)
        changed = self._refresh_changed(list(self._candidates.values()), files)
        if not self._options and not self.outcomes:
            problem = next(filter(None, (o.message for o in self._candidates.values())), "")
            raise InputError(f"No session in {self.folder} has a snapshot. {problem}".rstrip())
        if not self._options or before == (self._candidates.keys(), self._options):
            return changed
        self.sweep, self._rows = gathered(self._options, self._left_out()), None
        self.outcomes = [self._candidates[run.file] for run in self.sweep.members]
        for outcome, run in zip(self.outcomes, self.sweep.members, strict=True):
            outcome.run = run
        return True

    def _left_out(self) -> list[str]:
        names: dict[str, list[str]] = {}
        for name, outcome in self._candidates.items():
            if name in self._options or is_sweep_file(outcome.path):
                continue
            why = "damaged or from a newer critlab" if outcome.message else "no session"
            names.setdefault("without a snapshot" if outcome.readable else why, []).append(name)
        return [f"Left out as {why}: {listed(files)}." for why, files in names.items()]

    def rows(self) -> list[summary.Row]:
        """Kept until a run changes, since every plot of a sheet needs them."""
        self._rows = self._rows or summary.rows(self.outcomes)
        return self._rows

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
        inputs = self.sweep.inputs_at(run.point)
        if session.config and not session.is_run:
            return "it is of a user's model"
        for name, file in inputs.items():
            read = session.inputs.get(name)
            if not read or file.checksum not in ("", read.checksum):
                return f"it read another --{name} file"
        if run.point not in self._wanted:
            self._wanted[run.point] = self._options_that_matter(run.point)
        for name, wanted in (self._wanted[run.point] | {"seed": run.seed}).items():
            found = session.config.get(name, wanted)
            if found != wanted and name not in inputs:
                return f"its {name} is {option_value(found)}, not {option_value(wanted)}"
        return None

    def _options_that_matter(self, point: Point) -> dict[str, Any]:
        try:
            config = make_config(self.sweep.given_at(point))
        except InputError:  # options of another version
            return {}
        return {
            name: value
            for name, value in config.to_dict().items()
            if OPTIONS[name].group != "Place" and value != "auto" and has_effect(name, config)
        }

    def refresh(self, outcome: Outcome) -> bool:
        """Read one run again. Whether it may have changed."""
        name, gathers = outcome.run.file, self._level is not None
        feed = self._followed.pop(name, None)
        followed = feed.session if feed else None
        self._options.pop(name, None)
        self._rows = None
        if gathers and not feed and not is_session_file(outcome.path):
            outcome.clear("")
            return False
        try:
            changed = feed is None or feed.poll()
            feed = feed or Feed(outcome.path)
            feed.catch_up()
        except InputError as error:
            outcome.clear(str(error) if self._is_file or is_session(outcome.path) else "")
            return True
        session = feed.session
        if gathers and session.snapshots:
            self._options[name] = options_of(session)
        is_planned = not gathers and not self.sweep.members
        if is_planned and session.snapshots and (why := self._difference(outcome.run, session)):
            outcome.clear(f"It is not this sweep's run: {why}. {_MAKE_WAY}")
            outcome.foreign = True
            return True
        if feed.alive:
            self._followed[name] = feed
        outcome.take(feed, has_grown=session is followed)
        return changed
