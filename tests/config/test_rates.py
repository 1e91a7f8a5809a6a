import pytest

from critlab.config import make_config
from critlab.config.rates import rate_at


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [1] * 6),
        ({"warmup": 4}, [0.25, 0.5, 0.75, 1, 1, 1]),
        ({"warmup": 2, "schedule": "cosine"}, [0.5, 1, 1, 0.75, 0.25, 0]),
        ({"warmup": 5, "schedule": "cosine"}, [0.2, 0.4, 0.6, 0.8, 1, 0]),
    ],
)
def test_the_rate_of_each_of_five_steps_and_after(options, shares):
    config = make_config(options | {"lr": 0.5})
    assert [rate_at(config, step, 5) / 0.5 for step in range(6)] == pytest.approx(shares)
