"""The training loop: short bursts of steps, with snapshots and checkpoints between them."""

import dataclasses
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict

from critlab.config import Config
from critlab.core.nn.trainer import MAX_BURST
from critlab.core.nn.weights import input_arrays
from critlab.diagnose.verdict import latest_reading
from critlab.errors import InputError
from critlab.runs.checkpoint import (
    Checkpoint,
    Record,
    deciding_options,
    from_another_run,
    read_checkpoint,
    write_checkpoint,
)
from critlab.runs.compiling import announcing_compilation
from critlab.runs.inputs import changed_input
from critlab.runs.interrupts import Interrupted, Interrupts
from critlab.runs.losses import Losses
from critlab.runs.rates import change_of_course, traced_rates, unfinished_warm_up
from critlab.runs.recorder import PeriodicSave, Recorder
from critlab.runs.schedule import Schedule
from critlab.runs.trainee import Trainee, open_experiment
from critlab.session.measures import MEASURES
from critlab.session.records import Input, Session, Snapshot
from critlab.session.storage import CHECKPOINT, beside
from critlab.session.traces import RATE

_BURST_SECONDS = 0.1
_LESS_MEMORY = "Free some, or lower --batch-size, --probes, --probe-inputs or the network's size."


def train(
    config: Config,
    recorder: Recorder,
    interrupts: Interrupts | None = None,
    earlier: Session | None = None,
    inputs: dict[str, Input] | None = None,
) -> Session:
    """Run `config` to its end, or continue the session `earlier`.

    What goes wrong before the run begins is raised. After that it is the session's status.
    """
    interrupts = interrupts or Interrupts()
    try:
        with announcing_compilation(recorder.announce), interrupts.interruptible():
            loop = _Loop(config, recorder, interrupts, earlier)
            loop.session.inputs |= inputs or {}
    except MemoryError:
        raise InputError(f"This run does not fit in memory. {_LESS_MEMORY}") from None
    with announcing_compilation(recorder.announce), recorder:
        try:
            loop.run()
        except MemoryError:
            recorder.end("failed", f"Out of memory at step {loop.step:,}. {_LESS_MEMORY}")
        except OSError as error:
            recorder.end("failed", f"Cannot write at step {loop.step:,}: {error.strerror}.")
    return recorder.session


class _Loop:
    def __init__(
        self, config: Config, recorder: Recorder, interrupts: Interrupts, earlier: Session | None
    ) -> None:
        self._recorder, self._interrupts = recorder, interrupts
        self._burst: int | None = None
        self._checkpoint_step: int | None = None
        if earlier and recorder.path and beside(recorder.path, CHECKPOINT).exists():
            self._restore(config, earlier, recorder.path)
        else:
            self._experiment = open_experiment(config, recorder.announce)
        experiment = self._experiment
        self._config = dataclasses.replace(experiment.config, weights=config.weights)
        self._schedule = Schedule.of(config, experiment.total_steps, experiment.steps_per_epoch)
        self.session = _continued(earlier, experiment) if earlier else experiment.describe()
        if not earlier and (note := unfinished_warm_up(config, experiment.total_steps)):
            self.session.notes.append(note)

    @property
    def step(self) -> int:
        return self._experiment.step

    def _restore(self, config: Config, earlier: Session, path: Path) -> None:
        checkpoint = read_checkpoint(path)
        record = checkpoint.record
        if not record.is_of(config.to_dict(), earlier.inputs):
            raise from_another_run(path)
        # The file that the run started from is not needed any more, and may be gone.
        config = dataclasses.replace(config, weights=None)
        self._experiment = open_experiment(config, self._recorder.announce)
        if record.data_checksum not in (None, self._experiment.data.checksum):
            raise changed_input("data", config.data)
        if checkpoint.step > self._experiment.total_steps:
            raise InputError(f"{path} is past epoch {config.epochs}: give a larger --epochs.")
        self._experiment.restore(checkpoint.state)
        self._recorder.losses = Losses(record.loss_sum, record.loss_count, record.recent_losses)
        self._recorder.awaits_first_loss = checkpoint.step == 0
        self._checkpoint_step = checkpoint.step

    def run(self) -> None:
        checkpointing = PeriodicSave()
        recorder, interrupts = self._recorder, self._interrupts
        recorder.begin(self.session)
        while True:
            try:
                if self._schedule.is_due(self.step):
                    self._measure()
                elif self._schedule.light_is_due(self.step):
                    self._read_lightly()
            except Interrupted:
                break
            if self.step == self._schedule.total_steps:
                if self.step and self.session.snapshots[-1].loss is None:
                    return recorder.end_diverged(self.step)
                self._checkpoint()
                return recorder.end("finished")
            if recorder.should_stop(unless=lambda: interrupts.pending) or interrupts.pending:
                break
            checkpointing.do_if_due(self._checkpoint)
            try:
                if broken_step := self._train():
                    if self._is_new(broken_step):
                        if before_nan := self._experiment.before_nan:
                            recorder.add_before_nan(before_nan)
                        recorder.add(_unmeasured(broken_step, self.session))
                        recorder.review()
                    return recorder.end_diverged(broken_step)
            except Interrupted:  # in mid-step: the checkpoint from just before it stands
                return recorder.end("stopped", interrupts.message)
        self._checkpoint()
        return recorder.end("stopped", interrupts.message)

    def _train(self) -> int | None:
        """One burst. Returns the step whose loss was not finite, if there was one."""
        start, clock = self.step, time.perf_counter()
        steps = min(self._burst or 1, self._schedule.light_after(start) - start)
        # The first burst may have kernels to compile.
        with nullcontext() if self._burst else self._interrupts.interruptible():
            losses = self._experiment.train(steps)
        step_seconds = (time.perf_counter() - clock) / len(losses)
        self._burst = max(1, min(MAX_BURST, int(_BURST_SECONDS / step_seconds)))
        broken = np.flatnonzero(~np.isfinite(losses))
        if broken.size:
            losses = losses[: broken[0] + 1]
        self._recorder.add_losses(list(enumerate(losses.tolist(), start + 1)))
        taken = range(start, start + len(losses))
        self._recorder.trace(RATE, traced_rates(self._config, taken, self._schedule.total_steps))
        if broken.size:
            return start + len(losses)
        self._recorder.report(self.step)
        return None

    def _measure(self) -> None:
        if not self._is_new(self.step):
            self._recorder.losses.take_mean()
            return
        if self.step == 0:
            self._recorder.announce("Measuring the start")
        with self._interrupts.interruptible():
            snapshot = self._experiment.snapshot(maps=self._schedule.has_maps(self.step))
        self._recorder.add(snapshot)
        if self._schedule.total_steps:
            self._recorder.review()

    def _read_lightly(self) -> None:
        if self.step > (latest_reading(self.session) or Snapshot()).step:
            with self._interrupts.interruptible():
                reading = self._experiment.light_reading()
            self._recorder.add_light(reading)
            self._recorder.review()

    def _is_new(self, step: int) -> bool:
        """A resumed run passes again the snapshots that were taken after its checkpoint."""
        return not self.session.snapshots or step > self.session.snapshots[-1].step

    def _checkpoint(self) -> None:
        if self._recorder.path and self.step != self._checkpoint_step:
            self._recorder.sync()  # a checkpoint ahead of the journal would skip snapshots
            checksums = {name: stored.checksum for name, stored in self.session.inputs.items()}
            record = Record(
                options=deciding_options(self._config),
                inputs={name: checksum for name, checksum in checksums.items() if checksum},
                epochs=self._config.epochs,
                data_checksum=self._experiment.data.checksum,
                loss_sum=self._recorder.losses.total,
                loss_count=self._recorder.losses.count,
                recent_losses=self._recorder.losses.recent,
            )
            state = self._experiment.state() | input_arrays(self._experiment.data)
            write_checkpoint(self._recorder.path, Checkpoint(state, record))
            self._checkpoint_step = self.step


def _continued(session: Session, experiment: Trainee) -> Session:
    now = experiment.describe()
    # A run that only measured may have loaded no training set.
    same_epoch = not session.total_steps or now.steps_per_epoch == session.steps_per_epoch
    if now.layers != session.layers or not same_epoch:
        raise changed_input("data", experiment.config.data)
    if note := change_of_course(
        experiment.config, session, experiment.step, experiment.total_steps
    ):
        session.notes.append(note)
    session.total_steps, session.steps_per_epoch = now.total_steps, now.steps_per_epoch
    session.config |= {"epochs": experiment.config.epochs, "device": experiment.config.device}
    if (device := now.environment.get("device")) != session.environment.get("device"):
        session.notes.append(f"From step {experiment.step:,} on, the device was {device}.")
        session.environment = now.environment
    elif gpu := now.environment.get("gpu"):
        session.environment["gpu"] = gpu
    return session


def _unmeasured(step: int, session: Session) -> Snapshot:
    """Marks where a run diverged. Its burst ran on past that step, so the weights are no use."""
    last = asdict(session.snapshots[-1])
    lists = {
        key: value for key, value in last.items() if key in MEASURES and isinstance(value, list)
    }
    nulls: dict[str, Any] = {key: [None] * len(values) for key, values in lists.items()}
    return Snapshot(step=step, **nulls)
