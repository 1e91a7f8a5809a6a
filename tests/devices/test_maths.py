import numpy as np
import pytest

from critlab.core.devices.maths import batch_sample, rademacher_sign


def epoch_order(epoch, total, batch_size, seed):
    steps = -(-total // batch_size)
    return [
        batch_sample(n % batch_size, epoch * steps + n // batch_size, total, batch_size, seed)
        for n in range(total)
    ]


@pytest.mark.parametrize("total", [1, 2, 63, 64, 65, 1000, 4097])
def test_an_epoch_visits_every_sample_once(total):
    assert sorted(epoch_order(3, total, 50, seed=2**32 - 1)) == list(range(total))


def test_orders_are_unrelated_across_epochs_and_seeds():
    orders = [range(2000), *(epoch_order(e, 2000, 128, seed) for e in (0, 1) for seed in (0, 1))]
    assert abs(np.corrcoef(orders) - np.eye(5)).max() < 4 / 2000**0.5
    assert abs(np.corrcoef(orders[1][1:], orders[1][:-1])[0, 1]) < 4 / 2000**0.5


def test_rademacher_signs_are_balanced_and_new_at_each_step():
    first, second = (
        np.array([rademacher_sign(i, step, 0) for i in range(4000)]) for step in (0, 1)
    )
    assert set(first) == {-1, 1}
    assert max(abs(first.mean()), abs((first * second).mean())) < 4 / 4000**0.5
