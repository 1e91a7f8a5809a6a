"""A user's model as a trainee: its steps, its test scores and its readings."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray
from torch import Tensor

from critlab.config import Config
from critlab.config.rates import rate_at
from critlab.core.nn.trainer import steps_per_epoch
from critlab.runs.checkpoint import MODEL
from critlab.runs.model.setup import Setup, scores_in
from critlab.runs.model.state import load_moments, load_weights, moments_of, weights_of
from critlab.runs.schedule import Schedule
from critlab.runs.trainee import describe_data
from critlab.session.records import Session, Snapshot, Values, recorded

_MOMENTS, _STREAMS = "optimizer.", "random."
# Before the end, a test takes one sample for so many that are trained on between two tests.
_TRAINED_FOR_EACH_TESTED, _FEWEST_TESTED = 20, 500


class ModelExperiment:
    def __init__(self, config: Config, announce: Callable[[str], None]) -> None:
        self.config, self._announce = config, announce
        self._setup = setup = Setup(config, announce)
        self.data, self.step = setup.data, 0
        self.steps_per_epoch = steps_per_epoch(len(setup.y_train), config.batch_size)
        self.total_steps = config.epochs * self.steps_per_epoch
        self.before_nan: Snapshot | None = None
        self._schedule = Schedule.of(config, self.total_steps, self.steps_per_epoch)
        self._optimizer = setup.optimizer() if config.epochs else None
        self._start: Snapshot | None = None
        self._step_measures: dict[str, Values] = {}
        self._order_of = functools.lru_cache(1)(functools.partial(_order, setup))

    def describe(self) -> Session:
        setup = self._setup
        with setup.builder.blamed("The model could not be measured"):
            if self.step:
                _, session = setup.subject.snapshot(maps=False, spectrum=False)
            else:
                self._start, session = setup.start(self._announce)
        return as_run(session, setup, self.total_steps, self.steps_per_epoch)

    def train(self, steps: int) -> NDArray[np.float32]:
        setup, losses = self._setup, []
        end = min(self.step + steps, self.total_steps)
        is_read = self._schedule.light_is_due(end)
        self._step_measures = {}
        with setup.builder.blamed(f"Step {self.step + 1:,} or a later one failed"):
            with setup.streams.in_use():
                while self.step < end and not self.before_nan:
                    last = is_read and self.step == end - 1
                    losses.append(self._metered_step() if last else self._take_step())
            found: NDArray[np.float32] = torch.stack(losses).float().numpy(force=True)
            if not np.isfinite(found).all() and not self.before_nan:
                self.before_nan = self.light_reading()
        return found

    def _metered_step(self) -> Tensor:
        meter = self._setup.subject.meter(self.step, not self._schedule.is_due(self.step + 1))
        assert meter, "a PyTorch model has weights"
        try:
            loss = self._take_step()
        finally:
            meter.close()
        self._step_measures = meter.read(self.step)
        return loss

    def _take_step(self) -> Tensor:
        setup, config, optimizer = self._setup, self.config, self._optimizer
        assert optimizer, "there are steps to take"
        epoch, batch = divmod(self.step, self.steps_per_epoch)
        rows = self._order_of(epoch)[batch * config.batch_size : (batch + 1) * config.batch_size]
        x, y = _rows(setup.x_train, rows, setup), _rows(setup.y_train, rows, setup)
        rate = rate_at(config, self.step, self.total_steps)
        self.step += 1
        optimizer.zero_grad()
        loss = setup.loss(setup.model(x), y)
        # Only a CPU can tell without a wait, while the weights are still sound.
        if loss.is_cpu and not math.isfinite(loss.item()):
            self.before_nan = self.light_reading()
            return loss.detach()
        loss.backward()
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        return loss.detach()

    def snapshot(self, maps: bool = False) -> Snapshot:
        start, self._start = self._start, None
        with self._setup.builder.blamed(f"Measuring failed at step {self.step:,}"):
            snapshot = start if start and not self.step else self._setup.subject.snapshot(maps)[0]
            snapshot.loss, snapshot.accuracy = self._test()
        snapshot.step = self.step
        snapshot.measures |= self._step_measures
        return snapshot

    def light_reading(self) -> Snapshot:
        with self._setup.builder.blamed(f"Measuring failed at step {self.step:,}"):
            reading = self._setup.subject.light_reading()
        reading.step = self.step
        reading.measures |= self._step_measures
        return reading

    @torch.no_grad()
    def _test(self) -> tuple[float | None, float | None]:
        """The loss and the accuracy."""
        setup, size = self._setup, self.config.batch_size
        total, rows = torch.zeros(2, dtype=torch.float64, device=setup.device), self._test_rows()
        with setup.streams.in_use(advance=False):
            setup.model.eval()
            for some in rows.split(max(size, 64)):
                y = _rows(setup.y_test, some, setup)
                output = scores_in(setup.model(_rows(setup.x_test, some, setup)))
                total[0] += setup.loss(output, y) * len(some)
                total[1] += 0 if self.config.is_regression else (output.argmax(1) == y).sum()
            setup.model.train()
        loss, accuracy = map(recorded, (total / len(rows)).tolist())
        return loss, None if loss is None or self.config.is_regression else accuracy

    def _test_rows(self) -> Tensor:
        """All at the end. Before it a seeded sample, since the test set may be sorted."""
        count = len(self._setup.y_test)
        if self.step == self.total_steps:
            return torch.arange(count)
        gap = min(self.step, self._schedule.after(self.step) - self.step) // 2
        afforded = gap * self.config.batch_size // _TRAINED_FOR_EACH_TESTED
        order = np.random.default_rng(0).permutation(count)
        return torch.from_numpy(order[: max(_FEWEST_TESTED, afforded)])

    def state(self) -> dict[str, NDArray[Any]]:
        parts = {
            MODEL: weights_of(self._setup.model),
            _MOMENTS: moments_of(self._optimizer) if self._optimizer else {},
            _STREAMS: self._setup.streams.arrays(),
        }
        named = {prefix + key: each for prefix, own in parts.items() for key, each in own.items()}
        return {"step": np.array(self.step), **named}

    def restore(self, state: dict[str, NDArray[Any]]) -> None:
        def part(prefix: str) -> dict[str, NDArray[Any]]:
            return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}

        self.step = int(state["step"])
        if not self.step:  # `describe` makes the same start again
            return
        load_weights(self._setup.model, part(MODEL), "The checkpoint")
        if self._optimizer:
            load_moments(self._optimizer, part(_MOMENTS))
        self._setup.streams.restore(part(_STREAMS))


def as_run(session: Session, setup: Setup, total_steps: int, per_epoch: int) -> Session:
    """The session of a measured model, with what critlab knows as the one that trains it."""
    config, device = setup.config, setup.device
    session.origin, session.config = "model", config.to_dict()
    session.total_steps, session.steps_per_epoch = total_steps, per_epoch
    session.structure = replace(session.structure, gives_scores=not config.is_regression)
    session.notes[:0] = setup.notes
    session.environment |= {"torch": str(torch.__version__)}
    if device.type == "cuda":
        session.environment["processor"] = torch.cuda.get_device_name(device)
    describe_data(session, setup.data)
    return session


def _order(setup: Setup, epoch: int) -> Tensor:
    """A batch norm cannot take a last batch of one, so that gets the first sample too."""
    order = np.random.default_rng([setup.config.seed, epoch]).permutation(len(setup.y_train))
    if len(order) % setup.config.batch_size == 1:
        order = np.append(order, order[0])
    return torch.from_numpy(order).to(setup.x_train.device)


def _rows(tensor: Tensor, rows: Tensor, setup: Setup) -> Tensor:
    """Indexing keeps the layout in memory, which `index_select` does not."""
    return tensor[rows.to(tensor.device)].to(setup.device, non_blocking=True)
