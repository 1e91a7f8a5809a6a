"""What a producer of snapshots writes its session through."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from msgspec.structs import replace

from critlab.diagnose import alerts
from critlab.diagnose.news import news
from critlab.diagnose.verdict import final_verdict, latest_reading
from critlab.errors import CritlabError, describe_failure, exit_status_of
from critlab.formatting import Update
from critlab.runs.losses import Losses
from critlab.session import index, traces
from critlab.session.files import save
from critlab.session.journal import JournalWriter, remove_journal
from critlab.session.live import PAUSE, LiveFile, Progress
from critlab.session.measures import smallest
from critlab.session.records import Alert, Session, Snapshot, Status, recorded
from critlab.session.sharing import has_private_samples, without_samples
from critlab.session.storage import CHECKPOINT, beside, is_session

_REPORT_SECONDS = 0.05
_RATE_SECONDS = 20.0
_SAVE_SECONDS = 5.0
_SAVE_SHARE = 0.01
_RECENT_SECONDS, _RECENT_SHARE = 0.5, 0.001


def attach_verdict(session: Session) -> None:
    session.verdict = final_verdict(session)


class PeriodicSave:
    """Saving that is worth repeating as long as it takes little of the run's time."""

    def __init__(self, seconds: float | None = None, share: float | None = None) -> None:
        self._seconds, self._share = seconds or _SAVE_SECONDS, share or _SAVE_SHARE
        self._due = 0.0

    def do_if_due(self, work: Callable[[], None]) -> None:
        if (start := time.monotonic()) >= self._due:
            work()
            end = time.monotonic()
            self._due = end + max(self._seconds, (end - start) / self._share)


class Recorder:
    """Collects a session: `begin`, then `add_losses`, `add` and `report`, then `end`.

    With a claimed session it writes there too, where viewers can follow, pause and stop it. One
    that ends before it begins leaves the disk as it was. As a context manager it ends the session
    by what happened in the block.
    """

    def __init__(
        self,
        live: LiveFile | None = None,
        listener: Callable[[Progress], None] | None = None,
        *,
        indexed: bool = True,
    ) -> None:
        self.path = live.path if live else None
        self.session = Session()
        self.progress = Progress(pid=os.getpid())
        self.losses = Losses()
        self.awaits_first_loss = True  # not so for a run that is resumed past its start
        self._live, self._listener = live, listener
        self._journal: JournalWriter | None = None
        self._refreshing = PeriodicSave(share=_RECENT_SHARE)
        self._sharing_recent = PeriodicSave(_RECENT_SECONDS, _RECENT_SHARE)
        self._traced = -1  # a built-in run that is resumed takes the steps up to here again
        self._ended = False
        self._started = time.monotonic()
        self._marks: deque[tuple[float, int]] = deque()
        if live and indexed:
            index.remember(live.path)

    @property
    def seconds(self) -> float:
        """Time spent on the run, pauses aside."""
        return time.monotonic() - self._started

    def announce(self, activity: str) -> None:
        """Say what is taking time. The next `report` clears it."""
        self._publish(activity=str(activity), is_update=isinstance(activity, Update))

    def begin(self, session: Session) -> None:
        """Take over `session`, which has snapshots already if the run is being resumed."""
        session.status, session.message = "running", ""
        self.session = session
        if session.is_run and session.traces:
            self._traced = session.traces[traces.LOSS][-1].last
        spent = session.snapshots[-1].seconds if session.snapshots else 0
        self._started = time.monotonic() - spent
        if session.is_run and (out := session.config.get("out")):
            session.config["out"] = Path(out).name
        if live := self._live:
            live.require_held()
            if not session.snapshots:
                beside(live.path, CHECKPOINT).unlink(missing_ok=True)
            self._journal = JournalWriter(live.path, session)
            self._save()
            live.drop_options()
        kind, _, index = session.environment.get("device", "").partition(":")
        gpu = int(index or session.environment.get("gpu", "0")) if kind in ("gpu", "cuda") else None
        self._publish(state="running", total_steps=session.total_steps, gpu=gpu)

    def add_losses(self, losses: Sequence[tuple[int, float]]) -> None:
        """Take in (step, training loss) pairs, in order."""
        session = self.session
        before = session.first_loss, session.diverged_at
        self.losses.add(losses)
        self.trace(traces.LOSS, losses)
        if losses and self.awaits_first_loss:
            session.first_loss, self.awaits_first_loss = recorded(losses[0][1]), False
        if session.diverged_at is None and not math.isfinite(self.losses.total):
            session.diverged_at = next((s for s, loss in losses if not math.isfinite(loss)), None)
        if before != (session.first_loss, session.diverged_at):
            self.rewrite_head()

    def trace(self, name: str, values: Sequence[tuple[int, float]]) -> None:
        """Take in (step, value) pairs, in order."""
        if values and values[0][0] <= self._traced:
            values = [each for each in values if each[0] > self._traced]
        if values:
            traces.extend(self.session.traces.setdefault(name, []), *zip(*values, strict=True))

    def add(self, snapshot: Snapshot) -> None:
        """Record `snapshot`, stamped with its epoch, the time and the training losses."""
        self._stamp(snapshot)
        snapshot.train_loss = self.losses.take_mean()
        if has_private_samples(self.session):
            snapshot = without_samples(snapshot)
        self.session.snapshots.append(snapshot)
        if (light := self.session.light_reading) and light.step <= snapshot.step:
            self.session.light_reading = None
        if self._journal:
            self._journal.append(snapshot)
            # So that the JSON file, copied on its own in mid-run, is nearly up to date.
            self._refreshing.do_if_due(self._save)

    def add_light(self, reading: Snapshot) -> None:
        """It stands until the next reading of either kind."""
        self._stamp(reading)
        self.session.light_reading = reading

    def _stamp(self, reading: Snapshot) -> None:
        session = self.session
        if per_epoch := session.steps_per_epoch:
            reading.epoch = round(reading.step / per_epoch, 6)
        reading.seconds, reading.last_loss = round(self.seconds, 3), self.losses.recent_mean()
        before = latest_reading(session)
        median = self.losses.recent_median()
        known = {
            "median_loss": median,
            "best_loss": smallest([median, before.best_loss if before else None]),
            "rate": recorded(traces.latest(session.traces.get(traces.RATE))),
        }
        reading.measures |= {key: value for key, value in known.items() if value is not None}

    def add_before_nan(self, reading: Snapshot) -> None:
        """If the NaN has reached the first layer, the reading before this one tells more."""
        fault, earlier = reading.range_fault, latest_reading(self.session)
        if fault and fault.kind == "overflow" and fault.layer == 0 and reading.weight_head is None:
            self.session.before_nan = earlier and replace(earlier, maps=[])
        else:
            self._stamp(reading)
            self.session.before_nan = reading

    def news(self) -> list[Alert]:
        """Judges the latest reading, for what there is to say that has not been said."""
        attach_verdict(self.session)
        return news(self.session)

    def review(self) -> list[Alert]:
        return self.say(self.news())

    def say(self, new: list[Alert]) -> list[Alert]:
        """These `news` now count as said."""
        self.session.alerts += new
        if new:
            self._write_recent()
        if self._listener:
            for alert in new:
                self._listener(replace(self.progress, alert=alerts.line(alert)))
        if self._journal:
            self._refreshing.do_if_due(self._save)
        return new

    def go_back(self, step: int) -> None:
        """Forget what came after `step`, but for the first snapshot."""
        session = self.session
        session.snapshots[1:] = [each for each in session.snapshots[1:] if each.step <= step]
        for start in session.snapshots[:1]:
            start.step = min(start.step, max(step, 0))
        for trace in session.traces.values():
            traces.cut(trace, step)
        session.alerts = [alert for alert in session.alerts if alert.step <= step]
        session.light_reading, self.losses = None, Losses()
        if session.before_nan and session.before_nan.step > step:
            session.before_nan = None
        if (session.diverged_at or step) > step:
            session.diverged_at = session.before_nan = None
        self.rewrite_head()

    def rewrite_head(self) -> None:
        """After a change of the session other than by the methods here."""
        if self._journal:
            self._require_lock()
            self._journal.rewrite(self.session)

    def sync(self) -> None:
        """Put everything so far on the disk itself."""
        self._require_lock()
        if self._journal:
            self._journal.write_recent(self.session, durable=True)
            self._journal.sync(now=True)

    def report(self, step: int) -> None:
        """Say how far the run is. Cheap enough to call at every step."""
        now, marks, total = self.seconds, self._marks, self.session.total_steps
        recent = marks and now - marks[-1][0] < _REPORT_SECONDS
        if recent and not self.progress.activity and step != total:
            return
        self._sharing_recent.do_if_due(self._write_recent)
        marks.append((now, step))
        # The first steps say little about the rest: they compile, and are measured densely.
        while len(marks) > 2 and now - marks[1][0] > min(_RATE_SECONDS, now / 3):
            marks.popleft()
        then, step_then = marks[0]
        rate = (step - step_then) / (now - then) if step > step_then and now > then else None
        self._publish(
            activity="",
            step=step,
            train_loss=self.losses.recent_mean(),
            seconds=now,
            steps_per_second=rate,
            seconds_left=max(total - step, 0) / rate if rate and total else None,
        )

    def should_stop(self, unless: Callable[[], object] = bool) -> bool:
        """Whether a viewer asked for a stop. Waits out a pause first, `unless` that turns true."""
        if not (live := self._live):
            return False
        live.require_held()
        if self._journal and live.request() == PAUSE:
            self.sync()
            self._publish(state="paused")
            seconds = self.seconds
            while live.request() == PAUSE and live.is_held() and not unless():
                time.sleep(0.1)
            self._started = time.monotonic() - seconds
            self._publish(state="running")
        return live.stop_requested()

    def refuse(self, error: Exception, launcher: int) -> None:
        """End a run that never began, leaving the reason for the process that launched it."""
        if self._live and not self._ended:
            self._ended = True
            reason, status = describe_failure(error), exit_status_of(error)
            self._publish(state="refused", activity=reason, exit_status=status, launcher=launcher)
            self._live.close()

    def end(self, status: Status, message: str = "") -> None:
        """Close the session. Only the first call counts."""
        if not self._ended:
            self._ended = True
            self.session.status, self.session.message = status, message
            attach_verdict(self.session)
            if self._live:
                self._release(self._live)

    def end_diverged(self, step: int) -> None:
        """`step` had a loss that was not finite, and may not be the first."""
        first = self.session.diverged_at = self.session.diverged_at or step
        self.end("diverged", f"The loss stopped being finite at step {first:,}.")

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
        if self._live:
            self._live.publish(self.progress)
        if self._journal:
            self._journal.sync()

    def _require_lock(self) -> None:
        if self._live:
            self._live.require_held()

    def _write_recent(self) -> None:
        if self._journal:
            self._require_lock()
            self._journal.write_recent(self.session)

    def _save(self) -> None:
        assert self.path is not None
        self._require_lock()
        attach_verdict(self.session)
        save(self.session, self.path)

    def _release(self, live: LiveFile) -> None:
        journal, self._journal = self._journal, None
        if journal:
            journal.close()
        if journal and live.is_held():
            try:
                save(self.session, live.path)
            except OSError as error:
                reason = (
                    f"Cannot write {live.path}: {error.strerror}. Its journal keeps the snapshots "
                    "so far: make room, then continue with `critlab resume`."
                )
                with closing(live):
                    self._publish(state="failed", activity=reason)
                raise CritlabError(reason) from None
            remove_journal(live.path)
        live.remove()
        if not is_session(live.path):
            index.forget(live.path)
