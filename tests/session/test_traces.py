"""A trace against the values that went into it."""

import math

import numpy as np
import pytest

from critlab.session import traces


@pytest.mark.parametrize("seed", range(3))
def test_each_bin_has_the_extremes_and_mean_of_its_steps_however_they_arrive(seed):
    rng = np.random.default_rng(seed)
    steps = np.cumsum(rng.integers(1, 4, 5000))
    values = rng.standard_cauchy(len(steps))
    values[rng.integers(len(steps), size=20)] = rng.choice([np.nan, np.inf], 20)
    trace = []
    for part in np.split(np.arange(len(steps)), np.sort(rng.integers(len(steps), size=50))):
        traces.extend(trace, steps[part].tolist(), values[part].tolist())
    assert sum(each.count + each.not_finite for each in trace) == len(steps)
    for each in trace:
        own = values[(steps >= each.first) & (steps <= each.last)]
        finite = own[np.isfinite(own)]
        assert each.not_finite == len(own) - len(finite)
        if len(finite):
            assert (each.low, each.high) == (finite.min(), finite.max())
            assert math.isclose(each.mean, finite.mean(), rel_tol=1e-9)


def test_a_million_steps_take_under_two_thousand_bins():
    trace, steps = [], range(1, 10**6, 7)
    traces.extend(trace, steps, [1.0] * len(steps))
    assert len(trace) < 2000
