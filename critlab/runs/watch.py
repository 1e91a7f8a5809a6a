"""Snapshots of a user's model from inside their own training loop, as a live session."""

import atexit
import contextlib
import functools
import math
import os
import shlex
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from critlab.config import OPTIONS
from critlab.errors import InputError, describe_failure
from critlab.models.interface import NotBuilt
from critlab.models.model import ModelFailure, OwnModel
from critlab.models.weights import StepMeter
from critlab.runs.pace import Pace
from critlab.runs.ranks import is_first_process, may_yet_follow
from critlab.runs.recorder import Recorder
from critlab.session.claim import claim
from critlab.session.live import LockLost
from critlab.session.records import Session, Snapshot, Values, recorded
from critlab.session.storage import StrPath

_SECONDS_BETWEEN_REPORTS = 0.2
_STOPPED = "Watching was stopped; the training loop is its program's to end."


class Watcher:
    """What `critlab.watch` returns. Call `step` after each update of the weights.

    The session ends with the `with` block, at `close`, or else when the program does.
    `more_measures` are added to each snapshot. Unless it `starts` at once, it waits for `start`.
    """

    def __init__(
        self,
        model: OwnModel,
        *,
        every: int | None = None,
        out: StrPath | None = None,
        overwrite: bool = False,
        total_steps: int | None = None,
        steps_per_epoch: int | None = None,
        more_measures: Callable[[], dict[str, Values]] = dict,
        starts: bool = True,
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
        self._more_measures = more_measures
        self._meter: StepMeter | None = None  # of the step to come
        self._spent_meter: StepMeter | None = None  # of the latest step, until it is read
        self._step_measures: dict[str, Values] = {}
        self._warned, self._process = False, os.getpid()
        self._claim = functools.partial(self._claim_file, out, overwrite)
        # A loop may set up DDP after this, so a later rank keeps its start until the first step.
        self._undecided = model.adapter.framework == "torch" and may_yet_follow()
        self._kept_start: tuple[Snapshot, Session] | None = None
        if self._undecided:
            with self._starting():
                self._kept_start = model.snapshot(maps=True)
        elif is_first_process(model.original):
            self._claim()
            if starts:
                self.start()

    def _claim_file(self, out: StrPath | None, overwrite: bool) -> None:
        config = self._model.config | {"probe_every": self._every}
        origin = self._model.adapter.framework
        live = claim(out, config, origin=origin, name="watch", overwrite=overwrite)
        self._recorder = Recorder(live)
        self.path, self.session = live.path, self._recorder.session
        atexit.register(self._close_at_exit)

    def start(self, epoch: int = 0) -> None:
        """Take the first snapshot, of a model that has trained for so many epochs already."""
        self.steps = epoch * (self._steps_per_epoch or 0)
        if recorder := self._recorder:
            recorder.awaits_first_loss = not epoch
            with self._starting():
                recorder.announce("Measuring the model")
                self._snapshot(recorder)
                self._prepare(self.steps + 1)
            self._invite()

    def _invite(self) -> None:
        print(f"Watch it live: critlab attach {shlex.quote(str(self.path))}", file=sys.stderr)

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        try:
            yield
        except NotBuilt:
            self._pace = Pace()  # its first step builds it
        except BaseException as error:
            if isinstance(error, Exception) and not _is_the_callers_mistake(error):
                self._warn(error)
                return
            if recorder := self._recorder:
                with self._ending():
                    recorder.end("failed")
            raise

    def _decide(self) -> None:
        undecided, self._undecided = self._undecided, False
        if undecided and is_first_process(self._model.original):
            self._claim()
            if self._recorder and self._kept_start:
                with self._guarded():
                    self._snapshot(self._recorder)
            self._invite()

    def step(
        self, loss: Any = None, *, test_loss: Any = None, accuracy: Any = None, steps: int = 1
    ) -> None:
        """Count a training step, and take a snapshot if one is due.

        `loss` is this step's. The latest `test_loss` and `accuracy` (from 0 to 1) are stored with
        each snapshot. Numbers and tensors of one value will do.
        """
        self._decide()
        before, self.steps = self.steps, self.steps + int(steps)
        if not (recorder := self._recorder):
            return
        with self._guarded():
            if steps:
                self._spent_meter, self._step_measures = self._close_meter(), {}
            if loss is not None:
                self._unread.append((self.steps, _copied(loss)))
            scores = {"loss": test_loss, "accuracy": accuracy}
            self._scores |= {k: _copied(score) for k, score in scores.items() if score is not None}
            if time.monotonic() >= self._next_report:
                self._report(recorder)
        with self._guarded():
            every = self._every
            due = self.steps // every > before // every if every else self._due_next
            if self._recorder and self._attempted < self.steps and (due or self._attempted < 0):
                self._snapshot(recorder, last=self.steps == self._total_steps)
            if steps:
                self._prepare(self.steps + int(steps))

    def _prepare(self, following: int) -> None:
        """A snapshot measures the update that leads to it, so it is settled a step ahead."""
        every = self._every
        self._due_next = following // every > self.steps // every if every else self._pace.allows()
        if self._due_next or self.steps < (self._total_steps or 0) <= following:
            self.meter_next_step()

    def meter_next_step(self) -> None:
        """Keep the weights, so that a snapshot after the next step has its update."""
        if self._recorder and self.session.layers and not self._meter:
            with self._guarded():
                self._meter = self._model.meter(self.steps)

    def meter_if_affordable(self) -> None:
        """For a loop in which any step may be the last."""
        self._pace.copy_if_affordable(self.meter_next_step)

    def read_meter(self) -> None:
        """Settle the latest step's update, before something other than a step moves the weights."""
        meter, self._spent_meter = self._spent_meter, None
        if meter:
            with self._guarded():
                self._step_measures = meter.read(self.steps)

    def _close_meter(self) -> StepMeter | None:
        meter, self._meter = self._meter, None
        if meter:
            meter.close()
        return meter

    def close(self) -> None:
        """Take a last snapshot and finish the session. Closing again does nothing."""
        self._decide()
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
            return
        with self._guarded():
            self._decide()
        if recorder := self._recorder:
            with self._ending():
                recorder.__exit__(kind, error, traceback)

    def _close_at_exit(self) -> None:
        if os.getpid() != self._process:  # a forked child is ending, not the training
            return
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        self.__exit__(None, uncaught, None)

    def _ending(self) -> contextlib.AbstractContextManager[None]:
        """Let go of the recorder, for the block to end it."""
        self._recorder = self._spent_meter = None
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
            self.read_meter()
            kept, self._kept_start = self._kept_start, None
            earlier, self._attempted = self._attempted, self.steps
            try:
                maps = last or not self.session.snapshots
                snapshot, session = kept or self._model.snapshot(maps=maps)
            except NotBuilt:
                self._attempted = earlier
                raise
            snapshot.measures |= self._step_measures
            with self._guarded():
                snapshot.measures |= self._more_measures()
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
