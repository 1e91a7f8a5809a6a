"""One watched run, step by step: its scalars into traces, and its readings into alerts."""

import math
import time
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from critlab.diagnose.alerts import standing
from critlab.errors import InputError
from critlab.formatting import listed
from critlab.models.interface import NotBuilt
from critlab.models.model import OwnModel
from critlab.runs.failures import Failures
from critlab.runs.readings import Readings
from critlab.runs.recorder import Recorder
from critlab.runs.scalars import Scalars
from critlab.runs.spikes import Spikes
from critlab.runs.watch_file import free_name, require_same_model
from critlab.session.files import save
from critlab.session.records import Alert, Session, Snapshot, recorded
from critlab.session.traces import GRADIENT_NORM, LOSS, last_step

if TYPE_CHECKING:
    from critlab.models.torch.updates import Updates

_SECONDS_BETWEEN_REPORTS = 0.2
_ATTENTIVE_STEPS = 1000  # before any is deferred
_SCORES = ("test_loss", "accuracy")


class Monitor:
    """`plan` has what the caller knows of the session: its config and its length."""

    def __init__(
        self, model: OwnModel, readings: Readings, plan: Session, optimizer: Any, failures: Failures
    ) -> None:
        self._model, self._readings, self._plan, self._failures = model, readings, plan, failures
        self._updates = self._follow(optimizer)
        if self._updates:
            readings.in_float16 = self._updates.in_float16
        self._recorder = Recorder()
        self._stored: Session | None = None  # to be continued
        self._kept_start: tuple[Snapshot, Session] | None = None
        self._scalars, self._spikes = Scalars(failures.warn), Spikes()
        self._unwritten: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self._scores: dict[str, float] = {}
        self._alerts: list[Alert] = []
        self._looked_into: set[str] = set()  # the findings that have had a snapshot of their own
        self._step, self._calls, self._next_report = 0, 0, 0.0
        self._deferred: list[tuple[int, float, dict[str, Any], dict[str, Any]]] = []
        self._quiet_until, self._ceiling = 0, math.inf  # the step and the loss that end a quiet
        self._is_broken = False  # the latest loss or gradient was not finite
        self._before_nan: Snapshot | None = None  # taken within the step that is running
        self.relapsed = False  # a NaN has come again after finite steps

    @property
    def session(self) -> Session:
        return self._recorder.session

    def _follow(self, optimizer: Any) -> "Updates | None":
        if self._model.adapter.framework == "torch":
            from critlab.models.torch.updates import Updates

            return Updates(self._model.original, optimizer, self._on_nan)
        if optimizer is not None:
            raise InputError(
                "`optimizer` is for PyTorch models: pass lr= and grad_norm= to `step`."
            )
        return None

    def attach(self, recorder: Recorder, stored: Session | None) -> None:
        self._recorder, self._stored = recorder, stored
        if self._updates:
            self._updates.listen()

    def detach(self) -> None:
        self._quiet_until = 0
        self._readings.close()
        if self._updates:
            self._updates.close()
        self._write(wait=True)

    def before_update(self, optimizer: Any, scale: Any) -> None:
        if self._updates:
            self._updates.before_update(optimizer, scale)

    def take_alerts(self) -> list[Alert]:
        new, self._alerts = self._alerts, []
        return new

    def keep_start(self) -> None:
        """For a process that does not know yet whether it will record."""
        self._kept_start = self._readings.snapshot(0, maps=True)

    def start(self, step: int | None) -> int:
        """Gives the step that the count goes on from."""
        stored = self._stored
        self._step = step if step is not None else last_step(stored) if stored else 0
        self._recorder.awaits_first_loss = not self._step and not stored
        self._readings.begin(self._step)
        self._snapshot(self._step)
        if step is not None and step < last_step(self.session):
            self.go_back(step, last_step(self.session))
        self._readings.prepare(self._step, self._step + 1)
        return self._step

    def defers(self, step: int, loss: Any, scalars: dict[str, Any]) -> bool:
        """True if this step is like any other, and has been put by for the next report.

        Training has just emptied the caches, so even plain Python is dear here.
        """
        if step >= self._quiet_until or time.monotonic() >= self._next_report or self._before_nan:
            return False
        if getattr(loss, "is_cpu", False) and not loss.ndim:
            loss = loss.item()
        if type(loss) is not float or not -math.inf < loss < self._ceiling:
            return False
        if scalars and not all(type(value) in (int, float) for value in scalars.values()):
            return False
        self._step = step
        self._deferred.append((step, loss, self._updates.take() if self._updates else {}, scalars))
        return True

    def _catch_up(self) -> None:
        for step, loss, found, scalars in self._deferred:
            self._scalars.add(step, {LOSS: loss} | found | scalars)
        self._deferred.clear()

    def step(self, before: int, step: int, loss: Any, scalars: dict[str, Any]) -> bool:
        """False if a viewer has asked for a stop."""
        readings, self._step = self._readings, step
        self._calls, self._quiet_until = self._calls + 1, 0
        self._catch_up()
        if step != before or self._calls == 1:
            readings.stepped()
        if self._updates:
            scalars = self._updates.take() | scalars
            if self._calls == 1 and self._updates.optimizer_name:
                self.session.config.setdefault("optimizer", self._updates.optimizer_name)
        self._scalars.add(step, {LOSS: loss} | scalars)
        snapshot_is_due = readings.snapshot_is_due(before, step)
        light_is_due = readings.light_is_due(step)
        startled = self._take_in(wait=snapshot_is_due or light_is_due)
        if step == before and [step] == [each.step for each in self.session.snapshots[-1:]]:
            self._take_in(wait=True)  # validation has followed this step's snapshot
            if self._scores:
                self._add_scores(self.session.snapshots[-1])
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            self._write()
            self._recorder.report(step)
            if self._recorder.should_stop():
                return False
        with self._failures:
            if snapshot_is_due:
                self._snapshot(step, last=step == self._plan.total_steps)
            elif light_is_due or (startled and readings.is_possible):
                self._light(step)
        if step != before:
            readings.prepare(step, step + max(1, step - before))
        if self._calls > _ATTENTIVE_STEPS and not self._is_broken:
            self._quiet_until, self._ceiling = (
                readings.quiet_until(step),
                self._spikes.ceiling(LOSS),
            )
        return True

    def finish(self, step: int) -> None:
        if self._readings.attempted is None or self._readings.attempted < step:
            self._snapshot(step, last=True)

    def may_go_back(self, step: int, latest: int) -> bool:
        """Whether a count that has fallen to `step` means a return to a checkpoint."""
        if not self._calls:
            return bool(self.session.traces) and step <= latest
        return step < latest and any(
            each.finding.severity == "fault" for each in standing(self.session.alerts).values()
        )

    def go_back(self, step: int, latest: int) -> None:
        recorder, session = self._recorder, self.session
        self._write(wait=True)
        note = f"Training went back from step {latest:,} to {max(step, 0):,}"
        if codes := list(standing(session.alerts)):
            note += f", with {listed(codes)} standing"
        # More likely a job that lost its checkpoint, or a count that is not the job's.
        if not self._calls and step < latest / 2 and recorder.path:
            save(session, kept := free_name(recorder.path))
            note += f". The session as it was is in {kept.name}"
        session.notes.append(f"{note}.")
        recorder.go_back(step)
        self._readings.begin(step)
        self._readings.attempted, self._is_broken = step, False

    def _take_in(self, wait: bool) -> bool:
        """The scalars that have arrived. True if one of them calls for a reading."""
        startled = False
        self._catch_up()
        for step, values in self._scalars.arrived(wait):
            for name, value in values.items():
                self._unwritten[name].append((step, value))
                if name in (LOSS, GRADIENT_NORM):
                    startled |= self._spikes.is_spike(step, name, value)
                elif name in _SCORES:
                    self._scores[name] = value
            # A gradient that overflows is the daily work of a loss scaler.
            startled |= self._note_nan(step, not math.isfinite(values.get(LOSS, 0.0)))
        return startled

    def _note_nan(self, step: int, broken: bool) -> bool:
        taken, self._before_nan = self._before_nan, None
        was_broken, self._is_broken = self._is_broken, broken or taken is not None
        if was_broken or not self._is_broken or not self._spikes.counts(step):
            return False
        self.relapsed = self.session.diverged_at is not None
        if self._readings.is_possible:
            with self._failures:
                self._write()
                self._recorder.add_before_nan(taken or self._readings.light(self._step))
        return True

    def _on_nan(self) -> None:
        if self._readings.is_possible and not self._is_broken and not self._before_nan:
            with self._failures:
                self._take_in(wait=False)
                self._before_nan = self._readings.before_nan(self._step + 1)

    def _write(self, wait: bool = False) -> None:
        if wait:
            self._take_in(wait)
        unwritten, self._unwritten = self._unwritten, defaultdict(list)
        self._recorder.add_losses(unwritten.pop(LOSS, []))
        for name, values in unwritten.items():
            self._recorder.trace(name, values)
        self.session.notes += self._failures.notes
        self._failures.notes.clear()

    def _light(self, step: int) -> None:
        reading, recorder = self._readings.light(step), self._recorder
        self._write(wait=True)
        self._add_scores(reading)
        recorder.add_light(reading)
        # A new finding gets a snapshot, which shows it on the screen and may refute it.
        news = recorder.news()
        new = {alert.finding.code for alert in news if not alert.passed}
        if new - self._looked_into and not self._is_broken:
            self._looked_into |= new
            self._snapshot(step)
        else:
            self._alerts += recorder.say(news)

    def _snapshot(self, step: int, last: bool = False) -> None:
        readings, recorder, earlier = self._readings, self._recorder, self._readings.attempted
        kept, self._kept_start = self._kept_start, None
        try:
            snapshot, described = kept or readings.snapshot(step, last or not self.session.layers)
        except NotBuilt:
            readings.attempted = earlier
            raise
        if not self.session.layers and self._begin(described):
            return
        with self._failures:
            snapshot.measures |= readings.more_measures()
        self._write(wait=True)
        self._add_scores(snapshot)
        recorder.add(snapshot)
        self._alerts += recorder.review()
        recorder.report(step)

    def _begin(self, session: Session) -> bool:
        """True if it goes on with a stored session, whose step the model may not be at."""
        plan, so_far, stored = self._plan, self.session, self._stored
        config = session.config | plan.config
        if stored:
            require_same_model(self._recorder.path, stored, session)
            changed = [k for k, v in plan.config.items() if stored.config.get(k, v) != v]
            if changed:
                stored.notes.append(f"After step {last_step(stored):,}, {listed(changed)} changed.")
            stored.environment, session = session.environment, stored
        else:  # what was learnt before a snapshot first succeeded
            session.notes += so_far.notes
            session.first_loss, session.diverged_at = so_far.first_loss, so_far.diverged_at
            session.traces = so_far.traces
        session.config |= config
        session.total_steps = plan.total_steps or session.total_steps
        session.steps_per_epoch = plan.steps_per_epoch or session.steps_per_epoch
        self._recorder.begin(session)
        return stored is not None

    def _add_scores(self, reading: Snapshot) -> None:
        reading.loss, accuracy = (recorded(self._scores.get(name)) for name in _SCORES)
        if accuracy is None or 0 <= accuracy <= 1:
            reading.accuracy = accuracy
        else:
            self._failures.warn(InputError(f"`accuracy` is a share from 0 to 1, not {accuracy:g}."))
