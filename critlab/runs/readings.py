"""When a watched model is read, lightly or in full, and the taking of those readings."""

from collections.abc import Callable

from critlab.diagnose.trends import Trends
from critlab.models.model import OwnModel
from critlab.models.weights import StepMeter, last_broken_gradient
from critlab.runs.pace import Pace
from critlab.runs.schedule import LONGEST_GAP, light_gap
from critlab.session.records import RangeFault, Session, Snapshot, Values


class Readings:
    """A reading measures the update that leads to it, so each is settled a step ahead."""

    def __init__(
        self,
        model: OwnModel,
        every: int | None,
        total_steps: int | None,
    ) -> None:
        self._model, self._every, self._total_steps = model, every, total_steps
        model.brief = every is None
        self.measure_more: Callable[[], dict[str, Values]] = dict  # for each snapshot
        self.pace, self._trends = Pace(), Trends()
        self.in_float16: Callable[[], bool] = bool
        self.attempted: int | None = None  # the step of the last snapshot, even if it failed
        self.is_possible = False  # a snapshot has succeeded, so the model's layers are known
        self._began = self._next_light = 0
        self._paced = False  # the next step gets a snapshot
        self._meter: StepMeter | None = None  # of the step to come
        self._spent_meter: StepMeter | None = None  # of the latest step, until it is read
        self._step_measures: dict[str, Values] = {}

    def begin(self, step: int) -> None:
        """Light readings are dense from here, as at a start."""
        self._began, self._next_light = step, step + light_gap(0)

    def snapshot_is_due(self, before: int, step: int) -> bool:
        if self.attempted is None:
            return True
        every = self._every
        return self.attempted < step and (step // every > before // every if every else self._paced)

    def light_is_due(self, step: int) -> bool:
        return self.is_possible and step >= self._next_light

    def stepped(self) -> None:
        self._spent_meter, self._step_measures = self._close_meter(), {}

    def prepare(self, step: int, following: int) -> None:
        every = self._every
        self._paced = following // every > step // every if every else self.pace.allows()
        if self._paced or step < (self._total_steps or 0) <= following:
            self.meter_next_step(step)
        elif self.light_is_due(following):
            self.meter_next_step(step, light=True)

    def quiet_until(self, step: int) -> int:
        """The first step after this one that has a reading, or must prepare for one."""
        if self._paced or self._meter or not self.is_possible:
            return step + 1
        due = [self._next_light]
        if self._every:
            due.append((step // self._every + 1) * self._every)
        if self._total_steps and self._total_steps > step:
            due.append(self._total_steps)
        return min(due) - 1

    def meter_next_step(self, step: int, light: bool = False) -> None:
        """Keep the weights, so that a reading after the next step has its update."""
        if self.is_possible and (not self._meter or self._meter.light > light):
            with self.pace.charged(light=True):
                self._meter = self._model.meter(step, light)

    def read_meter(self, step: int) -> None:
        meter, self._spent_meter = self._spent_meter, None
        if meter:
            self._step_measures = meter.read(step)

    def snapshot(self, step: int, maps: bool) -> tuple[Snapshot, Session]:
        with self.pace.charged():
            self.attempted = step
            self._schedule_light(step)
            self.read_meter(step)
            snapshot, session = self._model.snapshot(maps=maps)
            self.is_possible, snapshot.step = True, step
            snapshot.measures |= self._step_measures
            self._follow_trends(snapshot)
        if self.in_float16():  # only a light reading has the peaks
            snapshot.measures = self.light(step).measures | snapshot.measures
        return snapshot, session

    def more_measures(self) -> dict[str, Values]:
        with self.pace.charged(light=True):
            return self.measure_more()

    def light(self, step: int) -> Snapshot:
        with self.pace.charged(light=True):
            self._schedule_light(step)
            self.read_meter(step)
            reading = self._model.light_reading()
        reading.step = step
        reading.measures |= self._step_measures
        if self.in_float16():
            reading.measures["half_precision"] = 1.0
        self._follow_trends(reading)
        return reading

    def before_nan(self, step: int) -> Snapshot:
        """While the gradient that is not finite is in place, and has yet to be applied."""
        self.stepped()
        reading, weights = self.light(step), self._model.weights
        layer = last_broken_gradient(weights) if weights else None
        if not reading.range_fault and layer is not None and layer < len(reading.q):
            reading.range_fault = RangeFault(layer, "gradient")
        return reading

    def close(self) -> None:
        self._close_meter()
        self._spent_meter = None

    def _schedule_light(self, step: int) -> None:
        """One that was taken out of turn puts off the next only once they are far apart."""
        gap = light_gap(step - self._began)
        if step >= self._next_light or self.attempted == step or gap == LONGEST_GAP:
            self._next_light = step + gap

    def _follow_trends(self, reading: Snapshot) -> None:
        if self._trends.is_closing_in(reading):
            sooner = max(light_gap(0), light_gap(reading.step - self._began) // 4)
            self._next_light = min(self._next_light, reading.step + sooner)

    def _close_meter(self) -> StepMeter | None:
        meter, self._meter = self._meter, None
        if meter:
            meter.close()
        return meter
