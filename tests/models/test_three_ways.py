"""One network as the core, Keras and PyTorch have it."""

import keras
import numpy as np
import pytest
import torch
from torch import nn

import critlab
from critlab.activations import ACTIVATIONS
from critlab.config import make_config
from critlab.report.keras_export import to_keras, write_keras
from critlab.runs.experiment import Experiment
from tests.models.dense import assert_matches, dense_figures

SMALL = {"depth": 3, "channels": 3, "width": 10, "n_test": 16, "epochs": 0, "device": "cpu"}


def experiment_on(tmp_path, shape, **options):
    """With every parameter random, so that no axis order goes unnoticed. Also its test inputs."""
    random = np.random.default_rng(0)
    x, y = random.standard_normal((2, 16, *shape), np.float32), np.arange(16) % 4
    np.savez(tmp_path / "data.npz", x_train=x[0], y_train=y, x_test=x[1], y_test=y)
    config = make_config(SMALL, {"data": tmp_path / "data.npz", "standardize": False}, options)
    experiment = Experiment(config)
    state = experiment.state()
    for name in experiment.network.parameters.by_name:
        state[name] = state[name] + 0.1 * random.standard_normal(state[name].shape, np.float32)
    experiment.restore(state)
    return experiment, state, x[1], y


def test_all_three_match_dense_jacobians(tmp_path):
    experiment, state, images, _ = experiment_on(tmp_path, (5, 4, 2), probes=128)
    weight = {name: torch.tensor(array) for name, array in state.items()}
    blocks = []
    for index, channels in enumerate((2, 3, 3)):
        conv, norm = nn.Conv2d(channels, 3, 3, padding=1, bias=False), nn.LayerNorm((3, 5, 4))
        conv.weight.data = weight[f"blocks.{index}.weight"]
        norm.weight.data, norm.bias.data = (
            weight[f"blocks.{index}.norm.{n}"] for n in ("weight", "bias")
        )
        blocks.append(nn.Sequential(conv, norm, nn.ReLU()))
    head = nn.Sequential(nn.Flatten(), nn.Linear(60, 4))
    head[1].weight.data, head[1].bias.data = weight["head.weight"], weight["head.bias"]
    channels_first = torch.tensor(images).permute(0, 3, 1, 2).contiguous()

    figures = dense_figures(blocks, head, channels_first)
    in_torch = critlab.probe(nn.Sequential(*blocks, head), channels_first, probes=128)
    in_keras = critlab.probe(to_keras(experiment.network, state), images, probes=128)
    for snapshot in (experiment.snapshot(), in_torch, in_keras):
        assert_matches(snapshot, figures)
    assert in_keras.layers == experiment.network.layers


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        *(((6,), {"arch": "mlp", "activation": name}) for name in ACTIVATIONS),
        ((4, 3, 2), {"arch": "mlp", "residual": 0.7, "sigma_b2": 0.1}),
        ((5, 4, 2), {"kernel": 2, "residual": 1, "norm": "none", "activation": "tanh"}),
        ((5, 4, 1), {"kernel": 4, "residual": 0.5}),
        ((15, 13, 2), {"arch": "lenet"}),
        ((6,), {"arch": "conv", "norm": "none"}),
    ],
)
def test_a_saved_keras_file_gives_the_same_loss(tmp_path, shape, options):
    experiment, state, inputs, labels = experiment_on(tmp_path, shape, probes=2, **options)
    with (tmp_path / "net.keras").open("wb") as file:
        write_keras(to_keras(experiment.network, state), file)
    model = keras.saving.load_model(tmp_path / "net.keras", safe_mode=True)
    logits = model(inputs.reshape(-1, *model.input_shape[1:])).numpy()
    loss = nn.functional.cross_entropy(torch.tensor(logits), torch.tensor(labels)).item()
    assert loss == pytest.approx(experiment.snapshot().loss, rel=1e-5)


def test_a_keras_export_does_not_depend_on_the_global_image_format(tmp_path):
    experiment, state, inputs, _ = experiment_on(tmp_path, (15, 13, 2), arch="lenet", probes=2)
    state |= {"input.offset": np.float32([0.5, -1]), "input.scale": np.float32([2, 3])}
    expected = to_keras(experiment.network, state)(inputs).numpy()
    keras.config.set_image_data_format("channels_first")
    try:
        assert to_keras(experiment.network, state)(inputs).numpy() == pytest.approx(expected)
    finally:
        keras.config.set_image_data_format("channels_last")
