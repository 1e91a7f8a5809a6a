"""Which rates to try, and for how long. They are the user's times powers of ten."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from critlab.diagnose.check.forecast import Forecast, RunLength, is_promising, usual_rate
from critlab.diagnose.check.progress import LEARNING, final_progress
from critlab.measure.rehearsal import Rehearsal
from critlab.runs.check.trials import Length, Trials
from critlab.session.records import Trial

STEPS, FEWEST_STEPS = 16, 10
# In units of `steps`.
LONGEST = 4
_AT_THE_EDGE = 3  # the user's rate, where no higher one is known to work
_MOST_CLIMBED = 4  # by all the trials on the way to the best rate

_LOWEST, _HIGHEST = 1e-12, 1e3
_TIE, _WORKS, _FAR_AHEAD = 0.01, 0.1, 0.5  # of progress
_ALIKE = 0.05  # of a loss
_WARMED_REACH = 10.1  # a warm-up is tried up to this many times the highest rate that works
_TELLING, _MOST_STRETCH = 4, 4  # examples in a batch, and times the steps for a batch with fewer


def trial_steps(examples: float) -> int:
    """For batches that each hold so many. A trial learns nothing from only a handful."""
    return STEPS * max(1, min(math.ceil(_TELLING / examples), _MOST_STRETCH))


class Search:
    """`on_step` hears each step's loss."""

    def __init__(
        self,
        rehearsal: Rehearsal,
        steps: int,
        run: RunLength,
        start_is_sound: bool,
        on_step: Callable[[float], None],
    ) -> None:
        self._setup, self._steps, self._run_length = rehearsal.setup, steps, run
        self._is_sound = start_is_sound
        self._runner = runner = Trials(rehearsal, steps, LONGEST * steps, on_step)
        self.look, self.task, self.baseline = runner.look, runner.task, runner.baseline
        self.trials: list[Trial] = []
        self.suggested_lr: float | None = None
        self._judges_own_rate = False

    @property
    def forecast(self) -> Forecast:
        return Forecast(tuple(self.trials), self._steps, self._run_length, self._is_sound)

    @property
    def trains_as_set_up(self) -> bool:
        return self.forecast.trains_at(self._setup.lr)

    @property
    def is_held_back(self) -> bool:
        """The user's rate is slow or stuck, and not for being too high."""
        forecast = self.forecast
        own = forecast.at(self._setup.lr)
        return bool(own and own.lr <= forecast.best.lr and forecast.outlook(own) != "trains")

    def safe_rate(self) -> float:
        return self.forecast.safe_rate(self._setup.adaptive)

    def run(self) -> None:
        lr = self._setup.lr
        if not math.isfinite(self.look.loss):
            self._try(lr)
            return
        self._judges_own_rate = True
        self.find_best()
        self._settle(lr)
        if self.forecast.learns:
            safe, best, brief = self.safe_rate(), self.forecast.best, self._steps // 2
            trial = self.forecast.at(safe) or self._run(safe, Length(brief, brief))
            self.suggested_lr = best.lr if trial.blew_up else safe
            self._try_warm_up(lr)
        elif is_promising(self.forecast.best):
            self.suggested_lr = self.forecast.best.lr

    def run_without_progress(self) -> None:
        """For a loss that has no floor: it shows the wiring, and nothing about any rate."""
        trial = self._try(self._setup.lr, self._steps // 4)
        self.trials = [replace(trial, progress=[0.0] * len(trial.losses))]

    def find_best(self) -> None:
        usual = usual_rate(self._setup.adaptive)
        anchor = self._setup.lr or usual
        first = anchor * 10.0 ** round(math.log10(usual / anchor))
        if self._judges_own_rate and math.isclose(first, self._setup.lr):
            self._try(10 * first)  # which tells how long the user's own must run
        self._try(first)
        self._climb()
        if self.baseline != "trained":
            self._look_lower()
            self._go_on()

    def _climb(self) -> None:
        """Until the best rate has a worse one on either side."""
        taken = 0
        while (lr := self._next_rate()) and _LOWEST <= lr <= _HIGHEST:
            taken += min(len(self._try(lr).losses), self._steps)
            if taken >= _MOST_CLIMBED * self._steps:
                break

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

    def _look_lower(self) -> None:
        """High rates can all end near the constant, and so hide a far lower one that learns."""
        forecast = self.forecast
        lowest = min(self.trials, key=lambda each: each.lr)
        above = forecast.at(10 * lowest.lr)
        if final_progress(forecast.best) >= LEARNING or not above or _are_alike(lowest, above):
            return
        if forecast.score(above) < forecast.score(lowest) + _FAR_AHEAD:
            trial = self._try(lowest.lr / 10, self._steps // 2)
            if final_progress(trial) > max(forecast.score(forecast.best), 0) + _TIE:
                self._try(trial.lr, most=self._steps)
                self._climb()

    def _go_on(self) -> None:
        """For longer, if no trial has learned yet. A sound start gets a second chance."""
        best = self.forecast.best
        if final_progress(best) >= LEARNING or best.blew_up:
            return
        best = self._furthest_for_its_length(best)
        if self._is_sound:
            longer = self._try(best.lr, most=LONGEST * self._steps)
            # A rate that is quick to find the constant may be too high to get past it.
            lower = self.forecast.at(best.lr / 10)
            is_left = not self.forecast.has_begun(longer) or (lower and is_promising(lower))
            if lower and is_left and final_progress(longer) < LEARNING:
                self._try(lower.lr, most=LONGEST * self._steps)
        elif final_progress(best) > -_TIE / 2 or is_promising(best):
            self._try(best.lr, most=3 * self._steps)

    def _furthest_for_its_length(self, best: Trial) -> Trial:
        """A trial that ran for longer may have got further than a higher rate that is faster."""

        def lead(trial: Trial) -> float:
            return final_progress(trial) - (best.progress[len(trial.progress) - 1] or 0)

        higher = self.forecast.at(10 * best.lr)
        is_shorter = higher and self._steps <= len(higher.progress) < len(best.progress)
        return higher if higher and is_shorter and lead(higher) > _WORKS else best

    def _settle(self, lr: float) -> None:
        """The trials that the user's own rate still needs."""
        forecast = self.forecast
        if lr < forecast.best.lr:
            could_do = lr and forecast.steps_needed(lr) < 4 * self._run_length.steps
            if could_do and not forecast.at(lr):
                self._try(10 * lr)
            if not forecast.at(lr):
                self._try(lr, self._steps // 4)
        else:
            below = forecast.at(lr / 10)
            is_near = below is not None and final_progress(below) > 0
            self._try(lr, self._steps if is_near else self._steps // 2)

    def _try_warm_up(self, lr: float) -> None:
        forecast, steps = self.forecast, self._steps
        own, rates = forecast.at(lr), forecast.working_rates()
        assert own
        assert rates
        is_high = lr > forecast.best.lr and forecast.outlook(own) != "trains"
        reach = _WARMED_REACH ** (2 if self._setup.warms_up else 1)
        if is_high and lr <= reach * rates[1]:
            self._run(lr, Length(3 * steps, LONGEST * steps), warm_up=2 * steps)
            # The rate itself is bearable then, so the run may get over its first steps unaided.
            if self.forecast.needs_warmup() and not own.blew_up and len(own.losses) <= steps:
                self.trials.remove(own)
                length = Length(_AT_THE_EDGE * steps, LONGEST * steps)
                self.trials.append(self._runner.run(lr, length, False, None))

    def _try(self, lr: float, least: int | None = None, most: int | None = None) -> Trial:
        """Unless it has been, for as long."""
        lr = float(f"{lr:.12g}")
        known = self.forecast.at(lr)
        if known and len(known.losses) >= (most or 0):
            return known
        if known:
            self.trials.remove(known)
        least = least or self._steps
        if least == self._steps and self._decides(lr):
            length = self._deciding_length(lr)
            return self._run(lr, length._replace(most=max(length.most, most or 0)))
        return self._run(lr, Length(least, most or least), may_lag=most is not None)

    def _decides(self, lr: float) -> bool:
        """The verdict hangs on the user's rate, and on ten times that, which forecasts it."""
        rates = self._setup.lr, 10 * self._setup.lr
        return self._judges_own_rate and any(math.isclose(lr, each) for each in rates)

    def _deciding_length(self, lr: float) -> Length:
        steps = self._steps
        has_room = any(each.lr > lr and final_progress(each) > _WORKS for each in self.trials)
        if has_room or not math.isclose(lr, self._setup.lr):
            return Length(steps, 2 * steps)
        # Plain steps grow with the gradient, so they can learn at first and then blow up.
        return Length(steps if self._setup.adaptive else _AT_THE_EDGE * steps, _AT_THE_EDGE * steps)

    def _run(self, lr: float, length: Length, may_lag: bool = True, warm_up: int = 0) -> Trial:
        """One that `may_lag` is not stopped for being slower than a higher rate."""
        rival = self.forecast.best if self.trials and not warm_up else None
        if rival and may_lag and rival.lr >= lr:
            rival = None
        mixes = self._is_sound and all(final_progress(each) < LEARNING for each in self.trials)
        self.trials.append(self._runner.run(lr, length, mixes, rival, warm_up))
        return self.trials[-1]

    def judged(self) -> list[Trial]:
        """By rate, each with its outlook."""
        forecast = self.forecast
        ordered = sorted(self.trials, key=lambda each: (each.lr, each.warm_up))
        return [forecast.judged(each) for each in ordered]


def _are_alike(one: Trial, other: Trial) -> bool:
    """As the losses are at two rates that are both too low to matter."""
    pairs = zip(one.losses, other.losses, strict=False)
    return all(math.isclose(a or 0, b or 0, rel_tol=_ALIKE) for a, b in pairs)
