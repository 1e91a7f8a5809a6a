"""Theory against published values, and wide networks against theory."""

import numpy as np
import pytest

from critlab.config import make_config
from critlab.measure.theory import critical_sigma_w2, predict
from critlab.runs.experiment import Experiment

MLP = {"arch": "mlp", "norm": "none", "data": "noise", "epochs": 0, "standardize": False}
TANH = {"activation": "tanh", "sigma_b2": 0.05}


def theory(size=1, **options):
    return predict(make_config(MLP, options), (size, size), np.ones(4), np.zeros(4))


def measured(**options):
    sizes = {"width": 512, "depth": 24, "n_test": 32, "probe_inputs": 32, "probes": 16}
    experiment = Experiment(make_config(MLP, sizes, options))
    return experiment.describe(), experiment.snapshot()


@pytest.mark.parametrize(
    ("sigma_w2", "chi", "depth"),
    [(1, 0.7590, 3.63), (1.5, 0.9386, 15.79), (2.5, 1.1335, 11.80), (4, 1.3424, 6.98)],
)
def test_tanh_predictions(sigma_w2, chi, depth):
    predicted = theory(sigma_w2=sigma_w2, **TANH)
    assert predicted.chi_star == pytest.approx(chi, abs=1e-4)
    assert predicted.correlation_depth == pytest.approx(depth, abs=0.015)
    assert predicted.trainable_depth == pytest.approx(6 * depth, rel=0.002)


@pytest.mark.parametrize(
    ("options", "critical"),
    [
        (TANH, 1.76095),
        ({"activation": "erf", "sigma_b2": 0.05}, 1.37584),
        ({"activation": "relu"}, 2),
        ({"activation": "sigmoid"}, 103.007),
        ({"activation": "linear", "residual": 0.6}, 0.64),
        ({"norm": "layer", "sigma_b2": 0.1}, None),
        ({"residual": 1}, None),
    ],
)
def test_critical_lines(options, critical):
    assert critical_sigma_w2(make_config(MLP, options)) == (
        critical and pytest.approx(critical, rel=1e-4)
    )


def test_selu_has_its_fixed_point_at_one():
    predicted = theory(activation="selu", sigma_w2=1)
    assert (predicted.q_star, predicted.chi_star) == pytest.approx((1, 1.0716), abs=2e-4)


@pytest.mark.parametrize(("grid", "factor"), [(14, 0.91), (7, 0.82)])
def test_zero_padding_lowers_chi(grid, factor):
    assert theory(grid, arch="conv").chi_star == pytest.approx(factor, abs=0.005)
    session, snapshot = measured(
        arch="conv", grid=grid, channels=96, depth=4, probes=2, activation="linear", sigma_w2=1
    )
    assert np.mean(snapshot.chi[1:]) == pytest.approx(factor, rel=0.015)
    assert snapshot.q == pytest.approx(session.theory.q, rel=0.1)


@pytest.mark.parametrize(
    ("options", "chi"),
    [
        ({"sigma_w2": 1.5}, 0.75),
        ({"sigma_w2": 3}, 1.5),
        ({"sigma_w2": 1, **TANH}, 0.7590),
        ({"sigma_w2": 1.5, **TANH}, 0.9386),
        ({"sigma_w2": 1.76095, **TANH}, 1),
        ({"sigma_w2": 2.5, **TANH}, 1.1335),
        ({"sigma_w2": 4, **TANH}, 1.3424),
        ({"sigma_w2": 1.37584, "sigma_b2": 0.05, "activation": "erf"}, 1),
        ({"sigma_w2": 2, "sigma_b2": 0.5, "norm": "layer"}, 2 / 3),
        ({"sigma_w2": 1, "residual": 0.5}, 0.75),
    ],
)
def test_wide_networks_measure_what_theory_predicts(options, chi):
    session, snapshot = measured(**options)
    assert session.theory.chi_star == pytest.approx(chi, abs=2e-4)
    assert np.mean(snapshot.chi[8:]) == pytest.approx(chi, rel=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "gelu", "sigma_w2": 1.5, "sigma_b2": 0.3},
        {"activation": "leaky_relu", "sigma_w2": 1, "sigma_b2": 0.3},
        {"activation": "sigmoid", "sigma_w2": 20},
        {"activation": "silu", "sigma_w2": 1.5, "sigma_b2": 0.3},
        {"activation": "tanh", "norm": "layer"},
        {"activation": "tanh", "residual": 1},
        {"activation": "erf", "residual": 1, "norm": "layer"},
    ],
)
def test_predictions_for_each_layer(options):
    session, snapshot = measured(**options)
    for predicted, found in ((session.theory.chi, snapshot.chi), (session.theory.q, snapshot.q)):
        assert np.mean(np.divide(found, predicted)) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    ("init", "activation", "sigma_w2", "share"),
    [
        ("gaussian", "linear", 1, lambda depth: 1 / (1 + depth)),
        ("gaussian", "relu", 2, lambda depth: 1 / (1 + 2 * depth)),
        ("orthogonal", "linear", 1, lambda depth: 1),
        ("orthogonal", "relu", 2, lambda depth: 1 / (1 + depth)),
    ],
)
def test_directions_that_survive(init, activation, sigma_w2, share):
    _, snapshot = measured(init=init, activation=activation, sigma_w2=sigma_w2, depth=6, probes=48)
    assert snapshot.surviving == pytest.approx([512 * share(n) for n in range(1, 7)], rel=0.08)


@pytest.mark.parametrize("options", [{"arch": "lenet"}, {"init": "critical"}, {"weights": "w.npz"}])
def test_theory_says_where_it_does_not_apply(options):
    predicted = theory(28, **options)
    assert "does not apply" in predicted.note
    assert (predicted.chi, predicted.chi_star) == ([], None)


def test_the_fan_is_flat_only_at_alpha_one():
    session, snapshot = measured(preset="relu50", width=256, alpha=1.2)
    fan = dict(zip(session.fan.alphas, session.fan.q, strict=True))
    assert fan[1.2] == pytest.approx(snapshot.q, rel=1e-5)
    assert min(fan, key=lambda alpha: abs(np.log(fan[alpha][-1]))) == 1
    assert np.divide(fan[0.5], fan[1]) == pytest.approx(0.5 ** np.arange(1, 25), rel=1e-3)
