"""One trial: steps at one rate, until they have shown what they can."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from critlab.diagnose.check.progress import LEARNING, progress_of, uses_inputs
from critlab.errors import InputError
from critlab.measure.rehearsal import Losses, Rehearsal
from critlab.measure.targets import constant_losses, task_of
from critlab.session.records import Baseline, Trial, recorded_list

_BLOWN_UP = 100  # times the first loss, for this many steps in a row:
_BLOWN_STEPS = 3
_BEHIND = 2  # times the loss
_AHEAD, _LAGGING = 0.05, 0.5  # a rival's progress, and the share of it that is too little


class Length(NamedTuple):
    """A trial goes on past `least` steps only until it has learned."""

    least: int
    most: int


class Trials:
    """Trials are compared after `steps`, and take at most `longest`. `on_step` hears each loss."""

    def __init__(
        self, rehearsal: Rehearsal, steps: int, longest: int, on_step: Callable[[float], None]
    ) -> None:
        self._rehearsal, self._steps, self._on_step = rehearsal, steps, on_step
        self.look = rehearsal.look()
        self.task = task_of(self.look)
        self.baseline, self._losses_to_beat = self._find_baseline(longest)
        self._largest_sound_loss = _BLOWN_UP * max(map(abs, self._losses_to_beat))

    def _find_baseline(self, count: int) -> tuple[Baseline, list[float]]:
        """A constant's losses, or the untrained network's if they are lower or no constant's."""
        constant = constant_losses(self.look, self.task)
        if constant:
            constant = [float(each) for each in np.resize(constant, count)]
            if not progress_of([self.look.loss], constant) > LEARNING:
                return "constant", constant
        start = self._losses_at_rest(count)
        lead = progress_of(start, constant) if constant else math.nan
        if constant and not lead > LEARNING:
            return "constant", constant
        return "trained" if lead > 0.5 else "start", start

    def _losses_at_rest(self, count: int) -> list[float]:
        with self._rehearsal.trial() as take_step:
            return [take_step(0.0).own for _ in range(count)]

    def run(
        self, lr: float, length: Length, mixes: bool, rival: Trial | None, warm_up: int = 0
    ) -> Trial:
        """It ends early if it falls far behind its `rival`."""
        losses: list[float] = []
        mixed: list[float] = []
        progress: list[float] = []
        was_refused = False
        with self._rehearsal.trial(mixes) as take_step:
            for step in range(1, length.most + 1):
                # Squared, a short warm-up spends as long at low rates as a far longer linear one.
                try:
                    taken = take_step(lr * min(1, step / (warm_up or 1)) ** 2)
                except InputError:  # some losses refuse a NaN, or a deviation of 0
                    taken, was_refused = Losses(math.nan), True
                losses.append(taken.own)
                mixed.append(taken.mixed)
                progress.append(progress_of(losses, self._losses_to_beat))
                self._on_step(losses[-1])
                blew_up = self._has_blown_up(losses)
                if blew_up or (step >= length.least and progress[-1] >= LEARNING):
                    break
                if rival and self._is_far_behind(rival, lr, progress):
                    break
        if was_refused:
            self._losses_at_rest(len(losses))  # which raises it again, unless the rate is to blame
        return Trial(
            lr=lr,
            warm_up=warm_up,
            losses=recorded_list(losses),
            progress=recorded_list(progress),
            blew_up=blew_up,
            uses_inputs=not blew_up and uses_inputs(losses, mixed),
        )

    def _is_far_behind(self, rival: Trial, lr: float, progress: list[float]) -> bool:
        """Of where it was at that step."""
        step = len(progress)
        if step < self._steps // 2 or rival.blew_up:
            return False
        ours, theirs = progress[-1], rival.progress[:step][-1] or 0.0
        if lr > rival.lr:
            return 1 - ours > _BEHIND * (1 - min(theirs, 0))
        return theirs > _AHEAD and ours < _LAGGING * theirs

    def _has_blown_up(self, losses: list[float]) -> bool:
        limit = max(_BLOWN_UP * abs(losses[0]), self._largest_sound_loss)
        return not math.isfinite(losses[-1]) or min(losses[-_BLOWN_STEPS:]) > limit
