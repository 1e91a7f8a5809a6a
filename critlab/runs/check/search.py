"""Which rates to try, and for how long. They are the user's times powers of ten."""

import math
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from critlab.diagnose.check.forecast import Forecast, is_promising
from critlab.diagnose.check.progress import LEARNING, final_progress, progress_of, uses_inputs
from critlab.measure.rehearsal import Rehearsal
from critlab.measure.targets import constant_losses, task_of
from critlab.session.records import Baseline, Trial, recorded_list

STEPS, FEWEST_STEPS = 16, 10
LONGEST = 4  # trials, in units of `steps`

_FIRST_ADAPTIVE, _FIRST_PLAIN = 1e-2, 1e-1
_LOWEST, _HIGHEST = 1e-12, 1e3
_MOST_TRIALS = 5  # on the way to the best rate, counted by their steps
_BLOWN_UP = 100  # times the first loss, for this many steps in a row:
_BLOWN_STEPS = 3
_BEHIND = 2  # times the loss
_TIE = 0.01  # of progress
_WARMED_REACH = 10.1  # a warm-up is tried up to this many times the highest rate that works


class Search:
    """`on_step` hears each step's loss."""

    def __init__(
        self,
        rehearsal: Rehearsal,
        steps: int,
        total_steps: int,
        start_is_sound: bool,
        on_step: Callable[[float], None],
    ) -> None:
        self._rehearsal, self._steps, self._total = rehearsal, steps, total_steps
        self._is_sound, self._on_step = start_is_sound, on_step
        self.trials: list[Trial] = []
        self.look = rehearsal.look()
        self.task = task_of(self.look)
        self.baseline: Baseline = "constant"
        self._baseline = self._find_baseline()
        self.suggested_lr: float | None = None

    @property
    def forecast(self) -> Forecast:
        return Forecast(tuple(self.trials), self._steps, self._total, self._is_sound)

    @property
    def trains_as_set_up(self) -> bool:
        return self.forecast.trains_at(self._rehearsal.setup.lr)

    def safe_rate(self) -> float:
        return self.forecast.safe_rate(self._rehearsal.setup.adaptive)

    def _find_baseline(self) -> list[float]:
        """A constant's losses, or the untrained network's if they are lower or no constant's."""
        count = LONGEST * self._steps
        constant = constant_losses(self.look, self.task)
        if constant:
            constant = [float(each) for each in np.resize(constant, count)]
            if not progress_of([self.look.loss], constant) > LEARNING:
                return constant
        with self._rehearsal.trial() as take_step:
            start = [take_step(0.0).own for _ in range(count)]
        lead = progress_of(start, constant) if constant else math.nan
        if constant and not lead > LEARNING:
            return constant
        self.baseline = "trained" if lead > 0.5 else "start"
        return start

    def run(self) -> None:
        lr = self._rehearsal.setup.lr
        if not math.isfinite(self.look.loss):
            self._try(lr)
            return
        self.find_best()
        self._settle(lr)
        if self.forecast.learns:
            safe = self.safe_rate()
            best = self.forecast.best
            trial = self.forecast.at(safe) or self._run(safe, self._steps // 2, self._steps)
            self.suggested_lr = best.lr if trial.blew_up else safe
            self._try_warm_up(lr)
        elif is_promising(self.forecast.best):
            self.suggested_lr = self.forecast.best.lr

    def run_without_progress(self) -> None:
        """For a loss that has no floor: it shows the wiring, and nothing about any rate."""
        trial = self._try(self._rehearsal.setup.lr, self._steps // 4)
        self.trials = [replace(trial, progress=[0.0] * len(trial.losses))]

    def find_best(self) -> None:
        """Climbs from the usual rate until there is a worse one on either side."""
        setup = self._rehearsal.setup
        usual = _FIRST_ADAPTIVE if setup.adaptive else _FIRST_PLAIN
        anchor = setup.lr or usual
        self._try(anchor * 10.0 ** round(math.log10(usual / anchor)))
        while (lr := self._next_rate()) and _LOWEST <= lr <= _HIGHEST:
            self._try(lr)
            if sum(len(each.losses) for each in self.trials) >= _MOST_TRIALS * self._steps:
                break
        if self.baseline != "trained":
            self._go_on()

    def _go_on(self) -> None:
        """For longer, if no trial has learned yet. A sound start gets a second chance."""
        best = self.forecast.best
        if final_progress(best) >= LEARNING or best.blew_up:
            return
        if self._is_sound:
            longer = self._try(best.lr, most=LONGEST * self._steps)
            # A rate that is quick to find the constant may be too high to get past it.
            lower = self.forecast.at(best.lr / 10)
            is_left = not self.forecast.has_begun(longer) or (lower and is_promising(lower))
            if lower and is_left and final_progress(longer) < LEARNING:
                self._try(lower.lr, most=LONGEST * self._steps)
        elif final_progress(best) > -_TIE / 2 or is_promising(best):
            self._try(best.lr, most=3 * self._steps)

    def _next_rate(self) -> float | None:
        forecast = self.forecast
        ladder = sorted(self.trials, key=lambda each: each.lr)
        scores = [forecast.score(each) for each in ladder]
        top = max(scores)
        if scores[0] >= top - _TIE and (len(scores) == 1 or scores[0] > scores[1] + _TIE):
            return ladder[0].lr / 10
        if top == -math.inf:
            return ladder[0].lr / 10
        if scores[-1] >= top - _TIE:
            return ladder[-1].lr * 10
        # No trial has moved from where a constant is, which a lower rate may yet do.
        return ladder[0].lr / 10 if scores[0] >= top - _TIE and top < _TIE else None

    def _settle(self, lr: float) -> None:
        """The trials that the user's own rate still needs."""
        forecast = self.forecast
        if lr < forecast.best.lr:
            could_do = lr and forecast.steps_needed(lr) < 4 * self._total
            if could_do and not forecast.at(lr):
                self._try(10 * lr)
            if not forecast.at(lr):
                self._try(lr, self._steps // 4)
        else:
            below = forecast.at(lr / 10)
            is_near = below is not None and final_progress(below) > 0
            self._try(lr, self._steps if is_near else self._steps // 2)

    def _try_warm_up(self, lr: float) -> None:
        forecast = self.forecast
        own, rates = forecast.at(lr), forecast.working_rates()
        assert own
        assert rates
        is_high = lr > forecast.best.lr and forecast.outlook(own) != "trains"
        reach = _WARMED_REACH ** (2 if self._rehearsal.setup.warms_up else 1)
        if is_high and lr <= reach * rates[1]:
            self._run(lr, 3 * self._steps, LONGEST * self._steps, warm_up=2 * self._steps)

    def _try(self, lr: float, least: int | None = None, most: int | None = None) -> Trial:
        """A trial that the verdict hangs on goes on for longer, if it has yet to learn."""
        lr, own = float(f"{lr:.12g}"), self._rehearsal.setup.lr
        known = self.forecast.at(lr)
        if known and len(known.losses) >= (most or 0):
            return known
        if known:
            self.trials.remove(known)
        decides = least in (None, self._steps) and any(math.isclose(lr, own * k) for k in (1, 10))
        least = least or self._steps
        return self._run(lr, least, most or (2 * least if decides else least))

    def _run(self, lr: float, least: int, most: int, warm_up: int = 0) -> Trial:
        losses: list[float] = []
        mixed: list[float] = []
        progress: list[float] = []
        is_open = all(final_progress(each) < LEARNING for each in self.trials)
        with self._rehearsal.trial(mixes=self._is_sound and is_open) as take_step:
            for step in range(1, most + 1):
                # Squared, a short warm-up spends as long at low rates as a far longer linear one.
                taken = take_step(lr * min(1, step / (warm_up or 1)) ** 2)
                losses.append(taken.own)
                mixed.append(taken.mixed)
                progress.append(progress_of(losses, self._baseline))
                self._on_step(losses[-1])
                blew_up = self._has_blown_up(losses)
                if blew_up or (step >= least and progress[-1] >= LEARNING):
                    break
                if not warm_up and self._is_far_behind(lr, progress):
                    break
        trial = Trial(
            lr=lr,
            warm_up=warm_up,
            losses=recorded_list(losses),
            progress=recorded_list(progress),
            blew_up=blew_up,
            uses_inputs=not blew_up and uses_inputs(losses, mixed),
        )
        self.trials.append(trial)
        return trial

    def _is_far_behind(self, lr: float, progress: list[float]) -> bool:
        """Than a lower rate was at that step."""
        step = len(progress)
        if step < self._steps // 2 or not self.trials:
            return False
        best = self.forecast.best
        theirs = best.progress[:step][-1] or 0.0
        return (
            best.lr < lr and not best.blew_up and 1 - progress[-1] > _BEHIND * (1 - min(theirs, 0))
        )

    def _has_blown_up(self, losses: list[float]) -> bool:
        limit = _BLOWN_UP * max(abs(losses[0]), *map(abs, self._baseline))
        return not math.isfinite(losses[-1]) or min(losses[-_BLOWN_STEPS:]) > limit

    def judged(self) -> list[Trial]:
        """By rate, each with its outlook."""
        forecast = self.forecast
        ordered = sorted(self.trials, key=lambda each: (each.lr, each.warm_up))
        return [forecast.judged(each) for each in ordered]
