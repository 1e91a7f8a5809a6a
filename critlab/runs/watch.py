"""A guard inside a user's own training loop, which records it as a live session."""

import atexit
import contextlib
import logging
import math
import operator
import os
import shlex
import sys
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self

from critlab.config import OPTIONS
from critlab.diagnose import alerts
from critlab.errors import InputError, TrainingFault, describe_failure
from critlab.models.interface import NotBuilt
from critlab.models.model import ModelFailure, OwnModel
from critlab.runs.exits import Program, is_interactive
from critlab.runs.failures import Failures
from critlab.runs.metrics import flat_metrics
from critlab.runs.monitor import Monitor
from critlab.runs.ranks import is_first_process, may_yet_follow
from critlab.runs.readings import Readings
from critlab.runs.recorder import Recorder
from critlab.runs.watch_file import flat_config, free_name, open_file
from critlab.session.records import Alert, Finding, Session, Status, Verdict
from critlab.session.storage import StrPath, session_path

OnFault = Literal["warn", "raise"] | Callable[[Finding], object]

_STOPPED = "Watching was stopped; the training loop is its program's to end."
_EXITED = "The program called exit before the session was closed, with a status that is not known."
_log = logging.getLogger("critlab")
# This process's sessions. A notebook's cell that is run again finds its last run here.
_begun: dict[Path, "weakref.ref[Watcher]"] = {}
_kept_alive: set["Watcher"] = set()  # a script's watcher may go out of scope before its end


class Watcher:
    """What `critlab.watch` returns. Call `step` after each update of the weights.

    The session ends with the `with` block, at `close`, or else when the program does.
    Unless it `starts` at once, it waits for `start`. `as_result` makes a session what users get.
    """

    def __init__(
        self,
        model: OwnModel,
        *,
        every: int | None = None,
        out: StrPath | None = None,
        overwrite: bool = False,
        resume: bool = False,
        config: Any = None,
        optimizer: Any = None,
        on_fault: OnFault = "warn",
        total_steps: int | None = None,
        steps_per_epoch: int | None = None,
        starts: bool = True,
        as_result: Callable[[Session], Session] = lambda session: session,
    ) -> None:
        _check(out, overwrite, resume, on_fault)
        every, total_steps = _count("every", every), _count("total_steps", total_steps)
        self.model, self._on_fault, self._as_result = model, on_fault, as_result
        self.steps = 0
        self.stopped = False  # by `critlab stop` or a viewer: a loop may take the hint
        self.path: Path | None = None
        self._process, self._program = os.getpid(), Program()
        self._failures = Failures()
        self.readings = Readings(model, every, total_steps)
        plan = Session(
            config={"probe_every": every} | flat_config(config),
            total_steps=total_steps,
            steps_per_epoch=_count("steps_per_epoch", steps_per_epoch),
        )
        self._monitor = Monitor(model, self.readings, plan, optimizer, self._failures)
        self._recorder: Recorder | None = None
        self._unsaid: list[Finding] = []  # logged at the start, and yet to be returned
        self._offset = 0  # of the session's steps from the caller's
        self._file = out, overwrite, resume
        # A loop may set up DDP after this, so a later rank keeps its start until the first step.
        self._undecided = model.adapter.framework == "torch" and may_yet_follow()
        if self._undecided:
            with self._starting():
                self._monitor.keep_start()
        elif is_first_process(model.original):
            self._claim()
            if starts:
                self.start()

    @property
    def session(self) -> Session:
        """As it stands, with `to_frame` and `plot`."""
        return self._as_result(self._monitor.session)

    @property
    def verdict(self) -> Verdict:
        """As of the latest reading, whose step it has."""
        return self._monitor.session.verdict

    @property
    def metrics(self) -> dict[str, float]:
        """The latest reading's figures, for any logger. They change when `verdict.step` does."""
        return flat_metrics(self._monitor.session)

    def start(self, step: int | None = None) -> None:
        """Take the first snapshot, of a model that has trained for so many steps already."""
        if recorder := self._recorder:
            with self._starting():
                recorder.announce("Measuring the model")
                self.steps = self._monitor.start(step)
                self._unsaid += self._say(self._monitor.take_alerts())
            if not self._failures.notes or self.session.layers:
                command = f"critlab attach {shlex.quote(str(self.path))}"
                print(f"Watch it live: {command}", file=sys.stderr)

    def step(
        self, loss: Any = None, *, step: int | None = None, steps: int = 1, **scalars: Any
    ) -> list[Finding]:
        """Count a training step, and take a reading if one is due. Gives the new findings.

        `loss` and any other `scalars` are this step's: numbers, or tensors of one value. The latest
        `test_loss` and `accuracy` (from 0 to 1) count as evidence. `step` is the loop's own number
        for it; unset, the count goes up by `steps`.
        """
        following = self.steps + 1
        is_next = steps == 1 if step is None else step == following - self._offset
        if is_next and self._monitor.defers(following, loss, scalars):
            self.steps = following
            return []
        if self._undecided:
            self._decide()
        before = self.steps
        self.steps = before + int(steps) if step is None else self._numbered(step)
        if not self._recorder:
            return []
        self._failures.step = self.steps
        with self._failures:
            if not self._monitor.step(before, self.steps, loss, scalars):
                self.stopped = True
                self._end("stopped", _STOPPED)
        if self._failures.lock_lost:
            self._end("failed", self._failures.lock_lost)
        new, self._unsaid = self._unsaid + self._say(self._monitor.take_alerts()), []
        if new or self._monitor.relapsed:
            self._act_on(new)
        return new

    def before_update(self, optimizer: Any, scale: Any = None) -> None:
        """Call it before clipping, for the gradient as it was. `scale` is a loss scaler's."""
        if self._recorder:
            self._monitor.before_update(optimizer, scale)

    def take_snapshot(self) -> None:
        """Now, unless this step has had one."""
        if self._recorder:
            with self._failures:
                self._monitor.finish(self.steps)
            self._say(self._monitor.take_alerts())

    def close(self, why_stopped: str = "") -> None:
        """Take a last snapshot and finish the session. Closing again does nothing."""
        self._decide()
        self.take_snapshot()
        if not (recorder := self._recorder):
            return
        recent = recorder.losses.recent
        if recent and not math.isfinite(recent[-1][1]):
            with self._ending():
                recorder.end_diverged(recent[-1][0])
        self._end("stopped" if why_stopped else "finished", why_stopped)

    def __repr__(self) -> str:
        return f"<Watcher at {self.path}: {self.session!r}>" if self.path else "<Watcher, idle>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
            return
        with self._failures:
            self._decide()
        if isinstance(error, SystemExit):
            self._end("failed", f"The program exited with an error: {error.code}")
        elif isinstance(error, Exception):
            self._end("failed", describe_failure(error))
        else:
            self._end("stopped", "Interrupted.")

    def __del__(self) -> None:
        """Only in a notebook, where a cell that is run again drops its last watcher."""
        if getattr(self, "_recorder", None) and os.getpid() == self._process:
            self._end("stopped", "Its watcher was deleted before it was closed.")

    def _close_at_exit(self) -> None:
        if os.getpid() != self._process:  # a forked child is ending, not the training
            return
        error, total = self._program.uncaught_error(), self.session.total_steps or math.inf
        if not error and self._program.called_exit() and self.steps < total - 1:
            self._end("stopped", _EXITED)
        self.__exit__(None, error, None)

    def _claim(self) -> None:
        out, overwrite, resume = self._file
        if out is not None and (earlier := _begun.get(path := session_path(out))):
            if watcher := earlier():
                watcher._end("stopped", "Another watcher took its place.")
            if not overwrite and not resume and path.exists():
                out = free_name(path)
        config, origin = self.model.config, self.model.adapter.framework
        live, stored = open_file(out, config, origin, overwrite, resume)
        self._recorder, self.path = Recorder(live), live.path
        self._monitor.attach(self._recorder, stored)
        for name in {live.path, session_path(self._file[0] or live.path)}:
            _begun[name] = weakref.ref(self)
        if not is_interactive():
            _kept_alive.add(self)

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        try:
            yield
        except NotBuilt:
            pass  # its first step builds it
        except BaseException as error:
            if isinstance(error, Exception) and not _is_the_callers_mistake(error):
                self._failures.warn(error)
                return
            self._end("failed")
            raise

    def _decide(self) -> None:
        undecided, self._undecided = self._undecided, False
        if undecided and is_first_process(self.model.original):
            self._claim()
            self.start()

    def _numbered(self, step: Any) -> int:
        """A count that goes back after a restart or a fault is a return to a checkpoint.

        Otherwise it starts afresh, as with each epoch, and the session's steps go on from theirs.
        """
        try:
            given = operator.index(step)
        except TypeError:
            given = -1
        if given < 0:
            raise InputError(f"`step` must be a whole number from 0 up, not {step!r}.")
        if self._recorder and self._monitor.may_go_back(given + self._offset, self.steps):
            with self._failures:
                self._monitor.go_back(given + self._offset - 1, self.steps)
        elif given + self._offset < self.steps:
            self._offset = self.steps + 1 - given
        return given + self._offset

    def _say(self, new: list[Alert]) -> list[Finding]:
        for alert in new:
            _log.warning("critlab: %s", alerts.line(alert))
        return [alert.finding for alert in new if not alert.passed]

    def _act_on(self, new: list[Finding]) -> None:
        """A NaN that comes back is a fault to act on again, though it is no news."""
        relapsed, self._monitor.relapsed = self._monitor.relapsed, False
        found = self.verdict.findings if relapsed else new
        if fault := next((each for each in found if each.severity == "fault"), None):
            self._answer(fault)

    def _answer(self, fault: Finding) -> None:
        if callable(self._on_fault):
            self._on_fault(fault)
        elif self._on_fault == "raise":
            raise TrainingFault(alerts.line(Alert(step=self.steps, finding=fault)), fault)

    def _end(self, status: Status, message: str = "") -> None:
        if recorder := self._recorder:
            with self._ending():
                recorder.end(status, message)

    @contextlib.contextmanager
    def _ending(self) -> Iterator[None]:
        """Lets go of the recorder, for the block to end it."""
        self._recorder = None
        _kept_alive.discard(self)
        with self._failures:
            self._monitor.detach()
        with self._failures:
            yield


@atexit.register
def _close_all() -> None:
    for reference in list(_begun.values()):
        if watcher := reference():
            watcher._close_at_exit()


def _is_the_callers_mistake(error: BaseException) -> bool:
    """Such as a misspelt layer: better said before training starts than found out after it."""
    return isinstance(error, InputError) and not isinstance(error, ModelFailure)


def _check(out: StrPath | None, overwrite: bool, resume: bool, on_fault: object) -> None:
    if resume and out is None:
        raise InputError("`resume` needs the session's name: pass out='run.json'.")
    if resume and overwrite:
        raise InputError("`resume` continues a session and `overwrite` replaces it: pass one.")
    if on_fault not in ("warn", "raise") and not callable(on_fault):
        raise InputError(f"`on_fault` must be 'warn', 'raise' or a function, not {on_fault!r}.")


def _count(name: str, value: object) -> int | None:
    try:
        return OPTIONS["probe_every"].parse(value)  # type: ignore[no-any-return]
    except InputError:
        raise InputError(f"`{name}` must be a whole number from 1 up, not {value!r}.") from None
