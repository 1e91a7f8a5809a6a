"""What a producer of snapshots writes its session through."""

import os
import time
from collections import deque
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self

from msgspec.structs import replace

from critlab.diagnose.verdict import final_verdict
from critlab.errors import CritlabError, describe_failure
from critlab.formatting import Update
from critlab.session import index
from critlab.session.files import save
from critlab.session.journal import JournalWriter
from critlab.session.live import PAUSE, STOP, LiveFile, Progress
from critlab.session.records import Session, Snapshot, Status, recorded
from critlab.session.storage import CHECKPOINT, JOURNAL, beside, is_session

_REPORT_SECONDS = 0.05
_RATE_SECONDS = 20.0
_CHORE_SECONDS = 5.0
_CHORE_SHARE = 0.01


class Chore:
    """Saving that is worth repeating as long as it takes little of the run's time."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        self._due = 0.0

    def do_if_due(self) -> None:
        if (start := time.monotonic()) >= self._due:
            self._work()
            end = time.monotonic()
            self._due = end + max(_CHORE_SECONDS, (end - start) / _CHORE_SHARE)


class Recorder:
    """Collects a session in memory: `begin`, then `add` and `report`, then `end`.

    As a context manager it ends the session by what happened in the block.
    """

    def __init__(self, listener: Callable[[Progress], None] | None = None) -> None:
        self.session = Session()
        self.progress = Progress(pid=os.getpid())
        self._listener = listener
        self._ended = False
        self._origin = time.monotonic()
        self._marks: deque[tuple[float, int]] = deque()

    @property
    def seconds(self) -> float:
        """Time spent on the run, pauses aside."""
        return time.monotonic() - self._origin

    def announce(self, activity: str) -> None:
        """Say what is taking time. The next `report` clears it."""
        self._publish(activity=str(activity), is_update=isinstance(activity, Update))

    def begin(self, session: Session) -> None:
        """Take over `session`, which has snapshots already if the run is being resumed."""
        session.status, session.message = "running", ""
        self.session = session
        spent = session.snapshots[-1].seconds if session.snapshots else 0
        self._origin = time.monotonic() - spent
        self._store_beginning()
        kind, _, index = session.environment.get("device", "").partition(":")
        gpu = int(index or 0) if kind in ("gpu", "cuda") else None
        self._publish(state="running", total_steps=session.total_steps, gpu=gpu)

    def add(self, snapshot: Snapshot) -> None:
        """Record `snapshot`, stamped with the time."""
        snapshot.seconds = round(self.seconds, 3)
        self.session.snapshots.append(snapshot)

    def report(self, step: int, train_loss: float | None = None) -> None:
        """Say how far the run is. Cheap enough to call at every step."""
        now, marks, total = self.seconds, self._marks, self.session.total_steps
        recent = marks and now - marks[-1][0] < _REPORT_SECONDS
        if recent and not self.progress.activity and step != total:
            return
        marks.append((now, step))
        # The first steps say little about the rest: they compile, and are measured densely.
        while len(marks) > 2 and now - marks[1][0] > min(_RATE_SECONDS, now / 3):
            marks.popleft()
        then, step_then = marks[0]
        rate = (step - step_then) / (now - then) if step > step_then and now > then else None
        self._publish(
            activity="",
            step=step,
            train_loss=recorded(train_loss),
            seconds=now,
            steps_per_second=rate,
            seconds_left=max(total - step, 0) / rate if rate and total else None,
        )

    def should_stop(self, unless: Callable[[], object] = bool) -> bool:
        """Whether a viewer asked for a stop. Waits out a pause first, `unless` that turns true."""
        return False

    def end(self, status: Status, message: str = "") -> None:
        """Close the session. Only the first call counts."""
        if not self._ended:
            self._ended = True
            self.session.status, self.session.message = status, message
            self.session.verdict = final_verdict(self.session)
            self._store_ending()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.end("finished")
        elif isinstance(error, Exception):
            self.end("failed", describe_failure(error))
        else:
            self.end("stopped", "Interrupted.")

    def _publish(self, **changes: Any) -> None:
        self.progress = replace(self.progress, **changes)
        if self._listener:
            self._listener(self.progress)

    def _store_beginning(self) -> None:
        """Nothing is stored."""

    def _store_ending(self) -> None:
        """Nothing is stored."""


class LiveRecorder(Recorder):
    """Also writes to a claimed session, where viewers can follow, pause and stop it.

    One that ends before it begins leaves the disk as it was.
    """

    def __init__(
        self,
        live: LiveFile,
        listener: Callable[[Progress], None] | None = None,
        *,
        indexed: bool = True,
    ) -> None:
        super().__init__(listener)
        self.path = live.path
        self._live = live
        self._journal: JournalWriter | None = None
        self._refreshing = Chore(self._refresh_file)
        if indexed:
            index.remember(self.path)

    def add(self, snapshot: Snapshot) -> None:
        super().add(snapshot)
        assert self._journal is not None, "begin() comes first"
        self._journal.append(snapshot)
        self._refreshing.do_if_due()

    def sync(self) -> None:
        """Put every snapshot so far on the disk itself."""
        if self._journal:
            self._journal.sync(now=True)

    def should_stop(self, unless: Callable[[], object] = bool) -> bool:
        if self._journal and self._live.request() == PAUSE:
            self.sync()
            self._publish(state="paused")
            seconds = self.seconds
            while self._live.request() == PAUSE and not unless():
                time.sleep(0.1)
            self._origin = time.monotonic() - seconds
            self._publish(state="running")
        return self._live.request() == STOP

    def refuse(self, error: Exception, launcher: int) -> None:
        """End a run that never began, leaving the reason for the process that launched it."""
        if self._ended:
            return
        self._ended = True
        status = error.exit_status if isinstance(error, CritlabError) else 1
        reason = describe_failure(error)
        self._publish(state="refused", activity=reason, exit_status=status, launcher=launcher)
        self._live.close()

    def _publish(self, **changes: Any) -> None:
        super()._publish(**changes)
        self._live.publish(self.progress)
        if self._journal:
            self._journal.sync()

    def _refresh_file(self) -> None:
        """So that the JSON file, copied on its own in mid-run, is nearly up to date."""
        self.session.verdict = final_verdict(self.session)
        save(self.session, self.path)

    def _store_beginning(self) -> None:
        if not self.session.snapshots:
            beside(self.path, CHECKPOINT).unlink(missing_ok=True)
        self._journal = JournalWriter(self.path, self.session)
        save(self.session, self.path)

    def _store_ending(self) -> None:
        if journal := self._journal:
            self._journal = None
            journal.close()
            self._fold_journal()
        self._live.remove()
        if not is_session(self.path):
            index.forget(self.path)

    def _fold_journal(self) -> None:
        try:
            save(self.session, self.path)
        except OSError as error:
            reason = (
                f"Cannot write {self.path}: {error.strerror}. Its journal keeps the snapshots so "
                "far: make room, then continue with `critlab resume`."
            )
            try:
                self._publish(state="failed", activity=reason)
            finally:
                self._live.close()
            raise CritlabError(reason) from None
        beside(self.path, JOURNAL).unlink(missing_ok=True)
