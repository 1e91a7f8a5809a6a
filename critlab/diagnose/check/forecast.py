"""From a few steps at each rate to how a whole run would go.

Below the best rate, a run follows the same path as a faster trial, only in more steps. So 30 steps
at ten times the rate stand for 300. Above it, only the rate's own trial tells.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from critlab.diagnose.check.progress import LEARNING, final_progress
from critlab.session.records import Outlook, Trial

_LEAST_PROGRESS = 0.03  # any less may be noise
_SLOW = 1.4  # times the steps that a run can spare
_NEAR, _FALLING = -0.5, 0.05  # progress, and a clear change of it
_CLOSE = 0.7  # of the best trial's progress
# Far below the best rate, learning goes on as slowly as it begins, and so must begin early.
_FAR, _EARLY = 30, 0.6
_NOISY = 10  # the first steps, whose progress is that of only a few batches
_KEPT = 0.5  # of its highest progress
_UNSTEADY = 0.85  # of the progress that counts as learning
_UNUSUAL = 5  # times the usual rate, above which one wins trials more often than runs
_MUCH_OF_A_RUN = 1 / 12
_LEVEL = 1.5  # times the progress halfway through a trial
_LATE = 0.75  # of a trial: where the steps begin that show its trend
_GLIMPSE = 0.1  # of a run: a shorter trial cannot show where a falling loss ends
_NEVER = 50  # the logarithm of more steps than any run has
_UNKNOWN = 10  # times the length that is assumed for a run


class RunLength(NamedTuple):
    """In steps. One that is only assumed can raise a doubt, but not decide that a run fails."""

    steps: int
    is_assumed: bool = False

    @property
    def at_most(self) -> int:
        return self.steps * (_UNKNOWN if self.is_assumed else 1)


def usual_rate(adaptive: bool) -> float:
    """The fastest for most small networks, and so the first to be tried."""
    return 1e-2 if adaptive else 1e-1


def _halfway(trial: Trial) -> float:
    return trial.progress[len(trial.progress) // 2] or 0.0


def _lately(trial: Trial) -> float:
    return trial.progress[int(_LATE * len(trial.progress))] or 0.0


def is_falling(trial: Trial) -> bool:
    """Whether its loss still was at its end, however far above the baseline's."""
    last = final_progress(trial)
    return not trial.blew_up and last - _lately(trial) > _FALLING * max(1, -last)


def is_promising(trial: Trial) -> bool:
    """Whether its loss was near the baseline's at its end, and still falling."""
    return final_progress(trial) > _NEAR and is_falling(trial)


def has_relapsed(trial: Trial) -> bool:
    """Whether it has given back most of what it had learned."""
    peak = max((each or 0.0 for each in trial.progress[_NOISY:]), default=0.0)
    return peak >= LEARNING and final_progress(trial) < _KEPT * peak


def _stretch_to_baseline(trial: Trial) -> float:
    """How many times its steps it takes to get there, if the loss goes on falling as it has."""
    first, last = trial.progress[0] or 0.0, final_progress(trial)
    if last < _NEAR and is_falling(trial):  # most of a large loss goes at once, and the rest slowly
        return _stretch_to(0, trial)
    return max(1, first / (first - last)) if first < last < 0 else 1


def _stretch_to(progress: float, trial: Trial) -> float:
    """How many times its steps that takes, if the loss falls by the power law of its last ones."""
    loss, earlier = 1 - final_progress(trial), 1 - _lately(trial)
    power = math.log(earlier / loss) / -math.log(_LATE)
    return math.exp(min(math.log(loss / (1 - progress)) / power, _NEVER))


@dataclass(frozen=True)
class Forecast:
    trials: Sequence[Trial]
    steps: int  # at which trials are compared
    run: RunLength
    start_is_sound: bool  # or a faint sign of learning mostly comes to nothing

    def at(self, lr: float) -> Trial | None:
        """The longest trial at that rate, with no warm-up."""
        found = (each for each in self.trials if math.isclose(each.lr, lr) and not each.warm_up)
        return max(found, key=lambda each: len(each.progress), default=None)

    def score(self, trial: Trial) -> float:
        """The progress at which trials are compared."""
        if trial.blew_up:
            return -math.inf
        early, last = trial.progress[: self.steps][-1] or 0.0, final_progress(trial)
        return last if has_relapsed(trial) else early

    def has_begun(self, trial: Trial) -> bool:
        """To learn, however faintly."""
        last = final_progress(trial)
        is_faint = self.start_is_sound and trial.uses_inputs and last > _NEAR
        return not (trial.blew_up or has_relapsed(trial)) and (last >= _LEAST_PROGRESS or is_faint)

    @cached_property
    def best(self) -> Trial:
        """The fastest to learn. If none has begun within `steps`, the one that got furthest."""
        whole = [each for each in self.trials if not each.warm_up]
        whole = [each for each in whole if len(each.progress) >= self.steps] or whole
        fastest = max(whole, key=lambda each: (self.score(each), len(each.progress)))
        if final_progress(fastest) >= LEARNING:
            return fastest
        return max(whole, key=lambda t: (self.has_begun(t), not t.blew_up, final_progress(t)))

    @property
    def learns(self) -> bool:
        """Whether any rate does."""
        return self.has_begun(self.best)

    @property
    def is_faint(self) -> bool:
        """Whether the best loss has yet to beat the baseline clearly, and so ranks rates poorly."""
        return self.learns and final_progress(self.best) < _LEAST_PROGRESS

    @property
    def bar(self) -> float:
        """The progress that counts as learning. It is lower where there is little to learn."""
        last = final_progress(self.best)
        has_levelled = last < _LEVEL * _halfway(self.best)
        return last / 2 if _LEAST_PROGRESS <= last < LEARNING and has_levelled else LEARNING

    def steps_needed(self, lr: float) -> float:
        """To begin to learn, at a rate no higher than the best."""
        faster = (each for each in self.trials if each.lr > lr / 1.01 and not each.warm_up)
        found = (self._steps_to_learn(each) * each.lr / lr for each in faster if lr)
        return min(found, default=math.inf)

    def _steps_to_learn(self, trial: Trial) -> float:
        last, count = final_progress(trial), len(trial.progress)
        if last >= self.bar:
            below = [step for step, each in enumerate(trial.progress, 1) if (each or 0) < self.bar]
            return max([*below, self.steps // 4]) + 1
        if count < self.steps or trial.blew_up:
            return math.inf
        if self.start_is_sound and trial.uses_inputs and final_progress(self.best) < LEARNING:
            return count * _stretch_to_baseline(trial)  # no rate shows that there is more to learn
        if last < 0 and is_falling(trial) and final_progress(self.best) >= LEARNING:
            return count * _stretch_to(LEARNING, trial)  # there is more to learn than the constant
        return count * self.bar / last if last >= _LEAST_PROGRESS else math.inf

    def outlook(self, trial: Trial) -> Outlook:
        if trial.blew_up:
            return "blows_up"
        if not self.learns:
            return "stalls"
        if trial.warm_up or trial.lr > self.best.lr:
            return self._above_the_best(trial)
        spare = self._time * (1 if trial.lr > self.best.lr / _FAR else _EARLY)
        most = max(spare, self.run.at_most) if self.run.is_assumed else spare
        needed = self.steps_needed(trial.lr)
        return "trains" if needed <= spare else "slow" if needed <= _SLOW * most else "too_low"

    def trains_at(self, lr: float) -> bool:
        """Beyond doubt."""
        trial = self.at(lr)
        is_clear = final_progress(self.best) >= LEARNING
        return is_clear and trial is not None and self.outlook(trial) == "trains"

    def may_need_only_time(self, lr: float) -> bool:
        """Whether that rate may yet train, in a run that is longer than its trials can tell of."""
        own = self.at(lr)
        if not own or own.blew_up or lr > self.best.lr:
            return False
        if self.learns:
            is_clear = final_progress(self.best) >= LEARNING or is_falling(self.best)
            return is_clear and self.outlook(own) == "slow"
        if not (self.start_is_sound or self.run.is_assumed):
            return False
        near = (t for t in (own, self.at(10 * lr)) if t and len(t.losses) >= self.steps)
        longest = max(len(each.losses) for each in self.trials)
        return longest < _GLIMPSE * self.run.at_most and any(map(is_falling, near))

    def judged(self, trial: Trial) -> Trial:
        """With its forecast."""
        outlook, needed = self.outlook(trial), self.steps_needed(trial.lr)
        is_known = outlook in ("trains", "slow", "too_low") and not trial.warm_up
        steps = round(needed) if is_known and math.isfinite(needed) else None
        return replace(trial, outlook=outlook, steps_needed=steps)

    def _above_the_best(self, trial: Trial) -> Outlook:
        last, best = final_progress(trial), final_progress(self.best)
        plain = self.at(trial.lr) if trial.warm_up else None
        if plain and last < (trial.progress[: trial.warm_up][-1] or 0) - _FALLING:
            return "too_high"  # it lost ground once the rate was up
        if plain and last > max(final_progress(plain), 0) + _FALLING:  # it had fewer full steps
            return "trains"
        if self.is_faint:
            is_level = last > min(best, 0) - _FALLING and trial.lr < _FAR * self.best.lr
            return "too_high" if not is_level else "trains" if self.has_begun(trial) else "unsteady"
        share = last / min(self.bar, best)
        return "trains" if share >= 1 else "unsteady" if share >= _UNSTEADY else "too_high"

    @property
    def _time(self) -> float:
        """In steps. No rate is to blame if a run is too short for the best."""
        return max(self.run.steps, 2 * self.steps_needed(self.best.lr))

    @property
    def warmed(self) -> Trial | None:
        return next((each for each in self.trials if each.warm_up), None)

    def needs_warmup(self) -> bool:
        return self.warmed is not None and self.outlook(self.warmed) == "trains"

    def working_rates(self) -> tuple[float, float] | None:
        """From the lowest that would begin to learn in time to the highest that was seen to."""
        if not self.learns:
            return None
        rates = [t.lr for t in self.trials if not t.warm_up and self.outlook(t) == "trains"]
        best = self.best.lr
        lowest = best * self.steps_needed(best) / (_EARLY * self._time)
        return min(float(f"{lowest:.1g}"), *rates), max(rates)

    def safe_rate(self, adaptive: bool) -> float:
        """Mostly below the fastest, which tends to end worse, or to collapse later."""
        best = self.best
        if self.score(best) < _LEAST_PROGRESS and final_progress(best) < LEARNING:
            return best.lr
        # A trial that lasted that long has shown that the rate holds, or that it has no time to
        # spare. Plain steps at their usual rate still collapse too often.
        is_modest = best.lr <= usual_rate(adaptive) * (1.01 if adaptive else 0.5)
        if is_modest and len(best.progress) >= _MUCH_OF_A_RUN * self.run.steps:
            return best.lr
        neighbours = (self.at(best.lr * factor) for factor in (0.1, 10))
        lower, higher = (self.score(each) if each else math.nan for each in neighbours)
        if best.lr > _UNUSUAL * usual_rate(adaptive) and lower > _NEAR:
            return float(f"{0.2 * best.lr:.2g}")
        loses_little = lower > _CLOSE * self.score(best) > 0
        # Plain steps grow with the gradient, so a run near the cliff can still go over it.
        if loses_little or (higher < _NEAR and not adaptive):
            return float(f"{0.3 * best.lr:.2g}")
        has_room, lacks_time = higher > _LEAST_PROGRESS, lower < _NEAR
        return best.lr if has_room or lacks_time else float(f"{0.5 * best.lr:.2g}")
