"""`--init isometric`."""

import itertools
import shlex

import numpy as np
import pytest

import critlab
from critlab.activations import ACTIVATIONS
from critlab.config import command_line, given_config, make_config
from critlab.core.nn.network import Network
from critlab.repair.built_in import isometric_values

SMALL = {"init": "isometric", "grid": 7, "n_test": 256, "probes": 4, "probe_inputs": 64}
SMALL |= {"epochs": 0, "progress": False}


def test_mirrored_relu_layers_compose_to_an_orthogonal_map():
    config = make_config({"arch": "mlp", "depth": 300, "width": 16, "init": "isometric"})
    network = Network(config, (1, 1, 8), 3)
    weights = network.parameters.named(isometric_values(network, 1.0))
    signal = inputs = np.random.default_rng(0).standard_normal((20, 8))
    for index in range(300):
        signal = np.maximum(signal @ weights[f"blocks.{index}.weight"].T, 0)
    outputs = signal[:, ::2] - signal[:, 1::2]
    np.testing.assert_allclose(outputs @ outputs.T, inputs @ inputs.T, atol=1e-3)


NETWORKS = {
    "dense": {"arch": "mlp", "width": 33, "norm": "none"},
    "normalised_conv": {"channels": 6, "kernel": 2},
    "partial_skip": {"arch": "mlp", "width": 32, "residual": 0.5},
    "full_skip": {"channels": 6, "norm": "none", "residual": 1},
}


@pytest.mark.parametrize(
    ("activation", "network"),
    [
        *itertools.product(ACTIVATIONS, ["dense", "normalised_conv"]),
        *itertools.product(["relu", "tanh"], ["partial_skip", "full_skip"]),
    ],
)
def test_the_gain_and_the_geometry_last(activation, network):
    session = critlab.run(**SMALL, **NETWORKS[network], depth=40, activation=activation)
    start = session.snapshots[0]
    assert session.verdict.health == "healthy"
    assert 0.1 < start.gain[-2] / start.gain[2] < 10
    assert start.cka[-1] > 0.7


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_deep_network_trains_at_the_default_rate(activation):
    options = SMALL | {"epochs": 2, "n_train": 8000, "batch_size": 64, "probe_every": 1000}
    session = critlab.run(
        **options, arch="mlp", depth=120, width=32, norm="none", activation=activation
    )
    assert session.config["lr"] == 2e-4
    assert session.snapshots[-1].accuracy > 0.65


def test_the_rate_falls_with_depth_unless_it_is_given():
    deep = {"arch": "mlp", "depth": 1000, "width": 64, "init": "isometric"}
    assert make_config(deep).lr == 1e-5 and "--lr" not in command_line(make_config(deep))
    assert make_config(deep, {"depth": 2}).lr == 1e-3
    assert shlex.split(command_line(make_config(deep, {"lr": 1e-3})))[-2:] == ["--lr", "0.001"]


@pytest.mark.parametrize("idle", [{"sigma_w2": 3}, {"sigma_b2": 0.1}])
def test_variances_have_no_effect_on_it(idle):
    with pytest.raises(critlab.InputError, match=r"no effect with .*isometric"):
        given_config({"init": "isometric"} | idle)
