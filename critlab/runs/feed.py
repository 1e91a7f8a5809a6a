"""One reader for every session: starting, live, killed or long finished."""

import os

from critlab.errors import CritlabError, InputError
from critlab.runs.recorder import attach_verdict
from critlab.session.codec import read_session, skim_session
from critlab.session.journal import JournalReader
from critlab.session.live import LIVE_STATES, LiveStatus, Progress, State, read_live
from critlab.session.records import Session
from critlab.session.storage import StrPath, session_path
from critlab.session.sweep_file import holder_of, read_member
from critlab.session.traces import last_step

_BYTES_PER_POLL = 2 << 20
_DEAD = "No process is writing this session: the run was killed, or this is a copy of a live one."


class Feed:
    """A session as it stands on disk. `poll` brings it up to date in a bounded time.

    While a run is live, `session.snapshots` only grows. `session` becomes another object when the
    run begins, ends or is resumed. If it was refused, it has failed and `error` says why.
    """

    def __init__(self, path: StrPath, *, skim: bool = False) -> None:
        """`skim` is for one quick look: it takes in only the first and last few snapshots."""
        self._skim = skim
        self.path = session_path(path)
        self._holder = holder_of(self.path)
        self.session = Session()
        self.progress = Progress()
        self.state: State = "starting"
        self.error: CritlabError | None = None
        self.behind = False  # more is on disk than the last poll took in
        self._journal = JournalReader(self.path, skim)
        self._file_seen: tuple[int, int] | None = None
        self._found = False
        self.poll()

    @property
    def alive(self) -> bool:
        return self.state in LIVE_STATES

    def poll(self) -> bool:
        """Whether anything has changed."""
        session, count = self.session, len(self.session.snapshots)
        before = (self.state, self.progress, session.light_reading, session.traces)
        try:
            if self._holder:
                self._read_file(self._file_seen)
            else:
                self._update(read_live(self.path))
        except OSError as error:
            # A session that is moved or deleted under a viewer stays on its screen.
            if not self._found:
                raise InputError(
                    f"Cannot read {self.path}: {error.strerror}. `critlab list` shows the sessions."
                ) from None
            if self.alive:
                self._mark_dead(None)
        self._found = True
        grown = self.session is not session or len(session.snapshots) != count
        return grown or before != (self.state, self.progress, session.light_reading, session.traces)

    def catch_up(self) -> None:
        while self.behind:
            self.poll()

    def _update(self, live: LiveStatus | None) -> None:
        if live and live.progress:
            self.progress = live.progress
        state, self.behind, self.error = self.progress.state, False, None
        file_seen, self._file_seen = self._file_seen, None
        if live and live.alive and state in ("starting", "refused"):
            # Whatever is on disk is about to be replaced.
            self._show_options(live)
            self.state = "starting"
        elif live and state == "refused" and self._refusal_matters():
            kind = InputError if self.progress.exit_status == 2 else CritlabError
            self.state, self.error = "failed", kind(self.progress.activity)
            self.error.exit_status = self.progress.exit_status
            self.session.status, self.session.message = "failed", self.progress.activity
        elif self._journal.read(_BYTES_PER_POLL):
            self._follow_journal(live)
        elif live and not self.path.exists():
            self._show_options(live)
            self._mark_dead(live)
        else:
            self._read_file(file_seen)

    def _show_options(self, live: LiveStatus) -> None:
        if not self.session.config and live.session.config:
            self.session = live.session

    def _refusal_matters(self) -> bool:
        """A refused resume is news to whoever asked for it; to others the session is as it was."""
        return self.progress.launcher == os.getpid() or not self.path.exists()

    def _follow_journal(self, live: LiveStatus | None) -> None:
        assert self._journal.session is not None
        self.session, self.behind = self._journal.session, self._journal.behind
        attach_verdict(self.session)
        if live and live.alive:
            self.state = "paused" if self.progress.state == "paused" else "running"
            self.session.status, self.session.message = "running", ""
        else:
            self._mark_dead(live)

    def _read_file(self, seen: tuple[int, int] | None) -> None:
        status = (self._holder or self.path).stat()
        version = (status.st_ino, status.st_mtime_ns)
        if version != seen:
            self.session = self._read(self._skim)
            if self.session.verdict.step is None:  # as in format 1
                attach_verdict(self.session)
                if self._skim and self.session.verdict.findings:  # each says where it began
                    attach_verdict(whole := self._read(skim=False))
                    self.session.verdict = whole.verdict
            self._journal = JournalReader(self.path)
            last = self.session.snapshots[-1] if self.session.snapshots else None
            self.progress = Progress(
                step=last_step(self.session),
                total_steps=self.session.total_steps,
                train_loss=last.train_loss if last else None,
                seconds=last.seconds if last else 0.0,
            )
            if self.session.inputs and not self._skim:
                attach_verdict(self.session)  # so that its commands name the files from here
            self.state = self.session.status
            if self.state == "running":
                self._mark_dead(None)
        self._file_seen = version

    def _read(self, skim: bool) -> Session:
        if self._holder:
            return read_member(self._holder, self.path)
        return (skim_session if skim else read_session)(self.path)

    def _mark_dead(self, live: LiveStatus | None) -> None:
        said_why = live is not None and self.progress.state == "failed"
        self.state = "failed" if said_why else "dead"
        self.session.status = "failed"
        self.session.message = self.progress.activity if said_why else _DEAD


def load(path: StrPath) -> Session:
    """The session at `path`, with every complete snapshot even if its run is live or was killed.

    A killed run's status is "failed".
    """
    feed = Feed(path)
    feed.catch_up()
    return feed.session
