import numpy as np
import pytest

from tests.data.helpers import assert_same, load, refusal


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (14, 14, 1)),
        ({"grid": 5}, (5, 5, 1)),
        ({"arch": "lenet"}, (28, 28, 1)),
        ({"arch": "mlp", "width": 100}, (1, 1, 100)),
    ],
)
def test_noise_is_standard_gaussian_in_the_shape_of_the_network(options, shape):
    data = load("noise", **options)
    assert (data.x_train.shape, data.x_test.shape) == ((2_048, *shape), (256, *shape))
    assert (data.x_train.mean(), data.x_train.std()) == pytest.approx((0, 1), abs=0.02)
    assert set(data.y_train) == set(range(10))


def test_test_inputs_depend_on_the_seed_alone():
    usual = load("noise")
    assert_same(usual, load("noise"))
    for options in ({"n_train": 7}, {"epochs": 0}, {"standardize": True}, {"probe_inputs": 300}):
        np.testing.assert_array_equal(load("noise", **options).x_test[:256], usual.x_test)
    assert not np.array_equal(load("noise", seed=1).x_test, usual.x_test)
    assert not np.array_equal(usual.x_train[:256], usual.x_test)


def test_counts():
    assert len(load("noise", epochs=0).x_train) == 0
    assert len(load("noise", probe_inputs=300).x_test) == 300
    assert len(load("noise", n_test=50).x_test) == 50
    assert "GB of memory" in refusal("noise", n_train=10**8, grid=1_024)
