"""What the callbacks for Keras, Lightning and Transformers share."""

import contextlib
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from critlab.api.result import Result
from critlab.errors import InputError
from critlab.models.inputs import ProbeInputs
from critlab.models.model import make_choices
from critlab.runs.hyperparameters import shareable
from critlab.runs.joint import watcher_for
from critlab.runs.watch import Watcher
from critlab.runs.watch_file import flat_config
from critlab.session.records import Finding, Session, Verdict

_OF_THE_WATCHER = (
    "every",
    "out",
    "overwrite",
    "resume",
    "config",
    "on_fault",
    "total_steps",
    "steps_per_epoch",
)
_SCORES = {
    "test_loss": re.compile(r"(val|eval).*loss|loss.*val", re.IGNORECASE),
    "accuracy": re.compile(r"(val|eval).*acc|acc.*val", re.IGNORECASE),
}

T = TypeVar("T")


class Setup(NamedTuple):
    """What a trainer knows of its run. A length may be unknown in any of the trainers' ways."""

    model: Any
    options: Mapping[str, Any]
    total_steps: float | None
    steps_per_epoch: float | None


class WatchCallback:
    """One session for each time that the trainer trains. `options` are those of `critlab.watch`."""

    def __init__(self, inputs: Any, part: Any = None, /, **options: Any) -> None:
        super().__init__()
        if part is not None and inputs is None:
            raise InputError("`model` needs its `inputs`: pass a batch that it accepts.")
        self._inputs, self._part = inputs, part
        self._options = {name: options.pop(name) for name in _OF_THE_WATCHER if name in options}
        self._choices = make_choices(**{"training": True} | options)
        on_fault = self._options.get("on_fault", "warn")
        if on_fault not in ("warn", "stop", "raise") and not callable(on_fault):
            raise InputError(
                f"`on_fault` must be 'warn', 'stop', 'raise' or a function, not {on_fault!r}."
            )
        self._latest: Watcher | None = None
        self._lab: Watcher | None = None  # while it trains
        self._logged: object = None  # what tells the last reading that the logger got
        self._stopped_for: Finding | None = None
        self._total_steps: float | None = None

    @property
    def path(self) -> Path | None:
        """The session's file, on the rank that records it."""
        return self._latest.path if self._latest else None

    @property
    def session(self) -> Session | None:
        return self._latest.session if self._latest else None

    @property
    def verdict(self) -> Verdict:
        return self._latest.verdict if self._latest else Verdict()

    @property
    def metrics(self) -> dict[str, float]:
        return self._latest.metrics if self._latest else {}

    def __getstate__(self) -> dict[str, Any]:
        """Trainers pickle their callbacks for other processes. A session stays with its own."""
        return vars(self) | {"_latest": None, "_lab": None}

    def _stop_training(self) -> None:
        """In the trainer's own way."""
        raise NotImplementedError

    def _log(self, metrics: dict[str, float], step: int) -> None:
        """Gets each new reading."""

    def _open(self, model: Any, inputs: Any, resumed: bool, setup: Setup) -> Watcher:
        lengths = {"total_steps": setup.total_steps, "steps_per_epoch": setup.steps_per_epoch}
        options = {k: v for k, v in lengths.items() if v and 0 < v < math.inf} | self._options
        given = options.get("config")
        named = {"model": type(setup.model).__name__}
        options["config"] = named | (
            shareable(setup.options) if given is None else flat_config(given)
        )
        if self._latest:  # `overwrite` was meant for the file from before this callback
            options["overwrite"] = False
        if resumed and self.path:
            options["out"] = self.path
        if resumed and options.get("out") is not None and not options.get("overwrite"):
            options.setdefault("resume", True)
        if options.get("on_fault") == "stop":
            options["on_fault"] = self._stop_for
        self._logged = self._stopped_for = None
        self._total_steps = options.get("total_steps")
        self._latest = self._lab = watcher_for(
            model,
            inputs,
            self._choices,
            on_every_rank=True,
            starts=False,
            as_result=Result.of,
            **options,
        )
        return self._lab

    def _begin(
        self,
        find: Callable[[], tuple[Any, Any]],
        step: int,
        setup: Setup,
    ) -> None:
        """`find` gives the model and its inputs, which the user may have given in part.

        If not, a model that cannot be measured is no mistake of theirs, and their training goes on.
        """
        is_given = bool(self._inputs is not None or self._choices.layers or self._choices.input)
        try:
            model, inputs = find() if self._part is None else (self._part, self._inputs)
            ProbeInputs(inputs, 1, lambda array: array)
        except InputError as error:
            _leave_unwatched(error, is_given)
            return
        lab = self._open(model, inputs, step > 0, setup)
        try:
            lab.start(step)
        except InputError as error:
            self._end(error)
            # If the model could be measured, it is the session to continue that does not fit.
            _leave_unwatched(error, is_given or lab.readings.is_possible)
        self._publish()

    def _step(self, loss: Any, steps: int, **scalars: Any) -> None:
        if lab := self._lab:
            with self._ending_on_error():
                try:
                    lab.step(loss, steps=steps, **scalars)
                    if lab.steps == self._total_steps:  # so that it is logged only once
                        lab.take_snapshot()
                finally:
                    self._publish()

    def _publish(self) -> None:
        if (lab := self._lab) and lab.verdict.step is not None:
            latest = lab.verdict.step, len(lab.session.snapshots)
            if latest != self._logged:
                self._logged = latest
                self._log(lab.metrics, lab.steps)

    def _take_last_snapshot(self) -> None:
        if self._lab:
            self._lab.take_snapshot()
            self._publish()

    def _end(self, error: BaseException | None = None) -> None:
        if not error:
            self._take_last_snapshot()
        lab, self._lab = self._lab, None
        if lab and not error and (fault := self._stopped_for):
            lab.close(f"Training was stopped for the fault {fault.code}.")
        elif lab:
            lab.__exit__(None, error, None)

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._end(error)
            raise

    def _stop_for(self, fault: Finding) -> None:
        self._stopped_for = fault
        self._stop_training()


def _leave_unwatched(error: InputError, is_users_mistake: bool) -> None:
    if is_users_mistake:
        raise error
    said = f"critlab: {error} Training goes on unwatched: give Watch its `inputs` and `model`."
    warnings.warn(said, RuntimeWarning, stacklevel=2)


def scores_in(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The validation loss and accuracy. Of several, that with the shortest name."""
    scores = {}
    for score, pattern in _SCORES.items():
        if name := min(filter(pattern.match, metrics), key=len, default=None):
            with contextlib.suppress(TypeError, ValueError, RuntimeError):  # not one number
                scores[score] = float(metrics[name])
    if not 0 <= scores.get("accuracy", 0) <= 1:
        del scores["accuracy"]
    return scores


def caller(kind: type[T]) -> T | None:
    """The nearest object of this kind with a method that is running. Trainers hand their
    callbacks neither themselves nor the other callbacks."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not isinstance(frame.f_locals.get("self"), kind):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None
