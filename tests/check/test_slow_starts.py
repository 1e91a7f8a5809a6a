"""A run that only begins slowly must not be told that it fails, unless it is known to be short."""

import pytest
import torch
from torch.nn import functional as F

from critlab.diagnose.check.forecast import Forecast, RunLength
from critlab.session.records import Trial
from tests.check.networks import VALUES, X, accuracy_after_training, checked, mlp, problems


def explained_after_training(model, y, steps):
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for rows in torch.randint(len(X), (steps, 64)):
        optimizer.zero_grad()
        F.mse_loss(model(X[rows]), y[rows]).backward()
        optimizer.step()
    return 1 - (F.mse_loss(model(X), y) / y.var()).item()


def test_a_slow_rate_is_a_fault_only_in_a_run_that_is_known_to_be_short():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    short = checked(model, optimizer=optimizer, total_steps=400)
    assert problems(short) == {"rate_too_low": "fault"}
    assert problems(checked(model, optimizer=optimizer)) == {"rate_too_low": "warning"}
    assert accuracy_after_training(model, optimizer, 400) < 0.6
    assert accuracy_after_training(model, optimizer, 2600) > 0.85


def test_a_rate_that_no_likely_run_has_time_for_is_a_fault():
    assert problems(checked(mlp(), lr=1e-7)) == {"rate_too_low": "fault"}


@pytest.mark.parametrize(("mean", "deviation"), [(10, 0.7), (0, 0.008)])
def test_targets_that_take_long_to_reach_are_named_and_do_not_fail(mean, deviation):
    model, y = mlp(outputs=1), mean + deviation * VALUES
    reading = checked(model, y, F.mse_loss, lr=1e-3)
    assert (reading.verdict.health, problems(reading)["target_scale"]) == ("doubtful", "warning")
    assert [each.helped for each in reading.check.remedies] == [True]
    assert explained_after_training(model, y, 2500) > 0.7


def test_targets_off_the_centre_are_no_finding_if_the_rate_trains():
    reading = checked(mlp(outputs=1), 4 + VALUES, F.mse_loss, lr=1e-2)
    assert problems(reading) == {}


def test_a_loss_above_the_constants_is_followed_along_its_power_law():
    def trial(lr, loss):
        losses = [loss(step) for step in range(32)]
        return Trial(lr=lr, losses=losses, progress=[1 - each for each in losses])

    falling = trial(1e-3, lambda step: 85 / (step + 1))  # 15% below the constant at step 100
    learned = trial(1e-1, lambda step: 0.5)
    forecast = Forecast([falling, learned], 16, RunLength(400), start_is_sound=True)
    assert forecast.steps_needed(1e-3) == pytest.approx(100, rel=0.25)
