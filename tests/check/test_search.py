"""The search over rates, on losses that follow a script."""

import contextlib
import itertools
import math

import numpy as np
import pytest

from critlab.diagnose.check.forecast import RunLength
from critlab.measure.rehearsal import Look, Losses, Setup
from critlab.runs.check.search import STEPS, Search


class Scripted:
    """Its loss is a function of the rate and the step. A constant's is 1."""

    def __init__(self, lr, loss, adaptive):
        self.setup, self._loss = Setup(lr, "scripted", adaptive), loss

    def look(self):
        return Look(loss=self._loss(0, 0), targets=[np.zeros(1)], constant_losses=[1.0])

    @contextlib.contextmanager
    def trial(self, mixes=False):
        steps = itertools.count()
        yield lambda lr: Losses(self._loss(lr, next(steps)))


def searched(lr, loss, adaptive=False):
    search = Search(Scripted(lr, loss, adaptive), STEPS, RunLength(400), True, lambda _: None)
    search.run()
    return search, search.forecast.outlook(search.forecast.at(lr))


@pytest.mark.parametrize(("later", "expected"), [(math.nan, "blows_up"), (1.0, "too_high")])
def test_a_rate_that_learns_fastest_and_then_collapses_is_too_high(later, expected):
    def loss(lr, step):
        if lr > 0.5 and step:
            return math.inf
        return later if lr > 0.07 and step > 24 else math.exp(-2 * lr * step)

    search, outlook = searched(0.1, loss)
    assert outlook == expected
    assert 0.001 < search.suggested_lr < 0.07


def test_a_high_rate_that_recovers_from_its_first_steps_trains():
    def loss(lr, step):
        if lr > 0.5 and step:
            return math.inf
        return 1.2 if lr > 0.07 and 0 < step < 28 else math.exp(-5 * lr * step)

    assert searched(0.1, loss)[1] == "trains"


@pytest.mark.parametrize("lr", [1e-3, 1e-2, 1.0])
def test_a_rate_far_below_those_that_end_at_the_constant_is_found(lr):
    """As in a sine network, where the higher of two bad rates can look the better."""

    def loss(rate, step):
        if rate > 0.5 and step:
            return math.inf
        if rate > 0.005:
            return 1 + 0.5 * math.exp(-3 * rate * step)
        return 1.5 * math.exp(-200 * rate * step)

    search, outlook = searched(lr, loss)
    assert 1e-4 < search.suggested_lr <= 1e-3
    assert (outlook == "trains") == (lr == 1e-3)


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("lr", [10.0**power for power in range(-6, 2)])
def test_a_network_that_learns_is_judged_in_few_steps(lr, adaptive):
    best = 0.01 if adaptive else 0.1

    def loss(rate, step):
        return 10.0**step if rate > 3 * best else math.exp(-0.1 * rate / best * step)

    search, outlook = searched(lr, loss, adaptive)
    assert sum(len(trial.losses) for trial in search.trials if not trial.warm_up) <= 100
    assert best / 10 < search.suggested_lr <= best
    # In 400 steps a hundredth of the best rate takes a third off the loss, and a thousandth 4%.
    assert (outlook == "trains") == (best / 101 < lr < 3 * best)


def test_a_rate_that_a_warm_up_saves_gets_time_to_recover_unaided():
    def loss(rate, step):
        if rate > 0.5 and step:
            return math.inf
        return 20.0 if rate > 0.07 and 0 < step < 12 else math.exp(-0.05 * step * (rate > 0.005))

    assert searched(0.1, loss, adaptive=True)[1] == "trains"


def test_a_longer_trial_does_not_hide_a_higher_rate_that_was_ahead():
    def loss(rate, step):
        return math.inf if rate > 0.5 and step else 0.4 + 26 / (1 + step * (rate * 100) ** 0.114)

    search, _ = searched(0.01, loss)
    assert search.forecast.best.lr == 0.1


@pytest.mark.parametrize(("total_steps", "expected"), [(400, 0.01), (40_000, 0.005)])
def test_the_margin_below_the_best_rate_is_kept_only_if_the_run_has_the_time(total_steps, expected):
    def loss(rate, step):
        return 1.01 if rate > 0.05 else math.exp(-0.5 * rate * step)

    search = Search(Scripted(1e-3, loss, True), STEPS, RunLength(total_steps), True, lambda _: None)
    search.run()
    assert search.suggested_lr == expected
