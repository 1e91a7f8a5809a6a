"""Snapshots of a user's model from inside their own training loop, as a live session."""

import atexit
import contextlib
import math
import os
import shlex
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from critlab.config import OPTIONS
from critlab.errors import InputError, describe_failure
from critlab.models.interface import NotBuilt
from critlab.models.model import ModelFailure, OwnModel
from critlab.models.weights import StepMeter
from critlab.runs.ranks import is_first_process
from critlab.runs.recorder import Recorder
from critlab.session.claim import claim
from critlab.session.live import LockLost
from critlab.session.records import Session, Snapshot, recorded
from critlab.session.storage import StrPath

# Of the training time. The rest of a promised 5% is for misjudging the last snapshot's cost.
_SHARE = 0.04
_SECONDS_BETWEEN_REPORTS = 0.2
_STOPPED = "Watching was stopped; the training loop is its program's to end."


class Pace:
    """Allows a snapshot when it and the one at the end keep watching within its share of time."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._spent = self._latest = 0.0

    @contextlib.contextmanager
    def charged(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self._latest = time.monotonic() - start
            self._spent += self._latest

    def allows(self) -> bool:
        training = time.monotonic() - self._began - self._spent
        return self._spent + 2 * self._latest <= _SHARE * training


class Watcher:
    """What `critlab.watch` returns. Call `step` after each update of the weights.

    The session ends with the `with` block, at `close`, or else when the program does.
    """

    def __init__(
        self,
        model: OwnModel,
        *,
        every: int | None,
        out: StrPath | None,
        overwrite: bool,
        total_steps: int | None,
        steps_per_epoch: int | None,
    ) -> None:
        self._model, self._every = model, _count("every", every)
        self._total_steps = _count("total_steps", total_steps)
        self._steps_per_epoch = _count("steps_per_epoch", steps_per_epoch)
        self.steps = 0
        self.stopped = False  # by `critlab stop` or a viewer: a loop may take the hint
        self.path: Path | None = None
        self.session = Session()
        self._recorder: Recorder | None = None
        # (step, loss), still on its device: reading one waits for it
        self._unread: list[tuple[int, Any]] = []
        self._scores: dict[str, Any] = {}
        self._pace, self._next_report = Pace(), 0.0
        self._attempted = -1  # the step of the last snapshot, whether or not it succeeded
        self._due_next = False
        self._meter: StepMeter | None = None
        self._warned, self._process = False, os.getpid()
        if is_first_process():
            self._open(out, overwrite)

    def _open(self, out: StrPath | None, overwrite: bool) -> None:
        config = self._model.config | {"probe_every": self._every}
        origin = self._model.adapter.framework
        live = claim(out, config, origin=origin, name="watch", overwrite=overwrite)
        self._recorder = Recorder(live)
        self.path, self.session = live.path, self._recorder.session
        try:
            self._recorder.announce("Measuring the model")
            self._snapshot(self._recorder)
            self._prepare(1)
        except NotBuilt:
            self._pace = Pace()  # its first step builds it
        except BaseException as error:
            if _is_the_callers_mistake(error) or not isinstance(error, Exception):
                self._recorder.end("failed")
                raise
            self._warn(error)
        atexit.register(self._close_at_exit)
        print(f"Watch it live: critlab attach {shlex.quote(str(self.path))}", file=sys.stderr)

    def step(
        self, loss: Any = None, *, test_loss: Any = None, accuracy: Any = None, steps: int = 1
    ) -> None:
        """Count a training step, and take a snapshot if one is due.

        `loss` is this step's. The latest `test_loss` and `accuracy` (from 0 to 1) are stored with
        each snapshot. Numbers and tensors of one value will do.
        """
        before, self.steps = self.steps, self.steps + int(steps)
        if not (recorder := self._recorder):
            return
        with self._guarded():
            if loss is not None:
                self._unread.append((self.steps, _copied(loss)))
            scores = {"loss": test_loss, "accuracy": accuracy}
            self._scores |= {k: _copied(score) for k, score in scores.items() if score is not None}
            if time.monotonic() >= self._next_report:
                self._report(recorder)
        with self._guarded():
            every = self._every
            due = self.steps // every > before // every if every else self._due_next
            if self._recorder and (due or self._attempted < 0):
                self._snapshot(recorder, last=self.steps == self._total_steps)
            self._prepare(self.steps + int(steps))

    def _prepare(self, following: int) -> None:
        """A snapshot measures the update that leads to it, so it is settled a step ahead."""
        every = self._every
        self._due_next = following // every > self.steps // every if every else self._pace.allows()
        if (
            self._recorder
            and self.session.layers
            and (self._due_next or following == self._total_steps)
        ):
            self._close_meter()
            self._meter = self._model.meter(self.steps)

    def _close_meter(self) -> StepMeter | None:
        meter, self._meter = self._meter, None
        if meter:
            meter.close()
        return meter

    def close(self) -> None:
        """Take a last snapshot and finish the session. Closing again does nothing."""
        if not (recorder := self._recorder):
            return
        if self._attempted < self.steps:
            with self._guarded():
                self._snapshot(recorder, last=True)
        with self._ending():
            recent = recorder.losses.recent
            if recent and not math.isfinite(recent[-1][1]):
                recorder.end_diverged(recent[-1][0])
            else:
                recorder.end("finished")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
        elif recorder := self._recorder:
            with self._ending():
                recorder.__exit__(kind, error, traceback)

    def _close_at_exit(self) -> None:
        if os.getpid() != self._process:  # a forked child is ending, not the training
            return
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        self.__exit__(None, uncaught, None)

    def _ending(self) -> contextlib.AbstractContextManager[None]:
        """Let go of the recorder, for the block to end it."""
        self._recorder = None
        self._close_meter()
        atexit.unregister(self._close_at_exit)
        return self._guarded()

    def _report(self, recorder: Recorder) -> None:
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        self._read_losses(recorder)
        recorder.report(self.steps)
        if recorder.should_stop():
            self.stopped = True
            with self._ending():
                recorder.end("stopped", _STOPPED)

    def _read_losses(self, recorder: Recorder) -> None:
        unread, self._unread = self._unread, []
        recorder.add_losses([(step, float(loss)) for step, loss in unread])

    def _snapshot(self, recorder: Recorder, last: bool = False) -> None:
        with self._pace.charged():
            meter = self._close_meter()
            earlier, self._attempted = self._attempted, self.steps
            try:
                snapshot, session = self._model.snapshot(maps=last or not self.session.snapshots)
            except NotBuilt:
                self._attempted = earlier
                raise
            if not self.session.layers:
                session.total_steps = self._total_steps
                session.steps_per_epoch = self._steps_per_epoch
                session.config = session.config | {"probe_every": self._every}
                # What was learnt before a snapshot first succeeded.
                session.notes += self.session.notes
                session.first_loss = self.session.first_loss
                session.diverged_at = self.session.diverged_at
                self.session = session
                recorder.begin(session)
            with self._guarded():
                self._read_losses(recorder)
                self._add_scores(snapshot)
                if meter:
                    snapshot.measures |= meter.read(self.steps)
            snapshot.step = self.steps
            recorder.add(snapshot)
            recorder.report(self.steps)

    def _add_scores(self, snapshot: Snapshot) -> None:
        scores = {name: recorded(float(score)) for name, score in self._scores.items()}
        snapshot.loss, accuracy = scores.get("loss"), scores.get("accuracy")
        if accuracy is not None and not 0 <= accuracy <= 1:
            raise InputError(f"`accuracy` is a share from 0 to 1, not {accuracy:g}.")
        snapshot.accuracy = accuracy

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._warn(error)
            if isinstance(error, LockLost) and (recorder := self._recorder):
                with self._ending():
                    recorder.end("failed", str(error))

    def _warn(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            said = f"Watching failed at step {self.steps}: {describe_failure(error)}"
            self.session.notes.append(said)
            warnings.warn(f"critlab: {said} Training goes on.", RuntimeWarning, stacklevel=5)


def _is_the_callers_mistake(error: BaseException) -> bool:
    """Such as a misspelt layer: better said before training starts than found out after it."""
    return isinstance(error, InputError) and not isinstance(error, ModelFailure)


def _count(name: str, value: object) -> int | None:
    try:
        return OPTIONS["probe_every"].parse(value)  # type: ignore[no-any-return]
    except InputError:
        raise InputError(f"`{name}` must be a whole number from 1 up, not {value!r}.") from None


def _copied(value: Any) -> Any:
    """A copy, since it is read later and the loop may by then have reused its tensor."""
    return value.detach().clone() if hasattr(value, "detach") else value + 0
