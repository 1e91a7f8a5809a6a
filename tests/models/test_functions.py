"""Hand-written networks."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import critlab
from critlab.config import make_config
from critlab.data import load_dataset
from tests.models.dense import assert_matches, dense_figures

SEED0 = Path(__file__).parents[1] / "fixtures" / "stack_seed0.npz"


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def standardised(z, axis):
    return (z - z.mean(axis, keepdims=True)) / np.sqrt(z.var(axis, keepdims=True) + 1e-5)


def test_the_stack_in_numpy_gives_its_known_figures_at_initialisation():
    def block(kernel):
        def function(h):
            padded = np.pad(h, ((0, 0), (1, 1), (1, 1), (0, 0)))
            z = np.tensordot(
                sliding_window_view(padded, (3, 3), (1, 2)), kernel, ((3, 4, 5), (1, 2, 3))
            )
            return np.maximum(standardised(z, (1, 2, 3)), 0)

        return function

    weights = np.load(SEED0)
    blocks = [block(weights[f"blocks.{index}.weight"]) for index in range(5)]
    images = load_dataset(make_config({"n_train": 20_000}), print).x_test
    reading = critlab.probe(blocks, images, probes=48)
    assert reading.chi == pytest.approx([8.36, 0.970, 1.240, 1.000, 1.541], rel=0.015)
    assert reading.gain == pytest.approx([8.36, 8.36, 10.57, 10.65, 18.3], rel=0.015)
    assert reading.probe_participation == pytest.approx([37.1, 45.8, 45.8, 45.9, 45.7], rel=0.06)
    assert reading.participation == pytest.approx([161, 1022, 1018, 1044, 955], rel=0.06)
    assert reading.surviving == pytest.approx([162, 141, 124, 110, 96], rel=0.06)
    assert reading.verdict.phase == "critical"
    assert reading.verdict.net_gain == pytest.approx(2.3, rel=0.1)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("precision", ["float64", "float32", "float32 inside"])
def test_differences_match_dense_jacobians_at_any_scale(unit, precision):
    weights, inputs = gaussian(3, 20, 20) / 3, gaussian(16, 20, seed=1) * unit

    def block(weight):
        def function(h):
            z = h.astype(precision[:7]) @ weight.astype(precision.replace("32 inside", "64"))
            h[:] = 0  # a function may spoil its argument
            return np.maximum(z, 0, out=z)

        return function

    reading = critlab.probe(
        list(map(block, weights[:2])), inputs, head=lambda h: h @ weights[2, :, :3], probes=400
    )
    first, second, head = torch.tensor(weights)
    blocks = [lambda h: (h @ first).relu(), lambda h: (h @ second).relu()]
    figures = dense_figures(blocks, lambda h: h @ head[:, :3], torch.tensor(inputs))
    assert_matches(reading, figures, singular_values=0.01, effective_rank=0.01)
    assert any("float32" in note for note in reading.notes) == (precision != "float64")


def bfloat16(h):
    return torch.tensor(h).bfloat16().double().numpy()


def in_256ths(h):
    return np.round(h * 32) / 32


ROUNDINGS = {"float16": np.float16, "bfloat16": bfloat16, "8 bits": in_256ths}
LAYERS = {
    "rectifier": lambda h, w, rounded, xp: rounded((rounded(h) @ w).clip(0)),
    "table": lambda h, w, rounded, xp: xp.tanh(rounded(h @ w)),
    "branch": lambda h, w, rounded, xp: h + xp.tanh(rounded(h @ w)),
}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("rounded", ROUNDINGS.values(), ids=ROUNDINGS)
def test_layers_that_round_have_their_smooth_gain_to_the_accuracy_stated(layer, rounded):
    weights, inputs = gaussian(3, 48, 48) / 24**0.5, gaussian(32, 48, seed=1)
    layers = [lambda h, w=w: layer(h, w, rounded, np) for w in weights]
    reading = critlab.probe(layers, inputs, probes=200)
    smooth = [lambda h, w=w: layer(h, w, lambda z: z, torch) for w in torch.tensor(weights)]
    figures = dense_figures(smooth, lambda h: h, torch.tensor(inputs))
    stated = next(note for note in reading.notes if note.startswith("Rounding"))
    of_chi, of_gain = (int(share) / 100 for share in re.findall(r"(\d+)%", stated))
    assert of_chi <= (0.12 if rounded is in_256ths else 0.04)
    sampling = 0.02
    assert reading.chi == pytest.approx(figures["chi"], rel=of_chi + sampling)
    assert reading.gain == pytest.approx(figures["gain"], rel=of_gain + sampling)
    assert not reading.session.normalised


def test_a_fast_ripple_is_not_taken_for_rounding():
    reading = critlab.probe([lambda h: h + np.sin(1000 * h) / 100], gaussian(64, 64))
    assert reading.chi == pytest.approx([51], rel=0.05)


def test_a_threshold_has_the_slope_between_its_jumps_even_at_one():
    inputs = gaussian(32, 40)
    inputs[-1, 0] = 0.5 + 1e-9
    reading = critlab.probe([lambda h: 3 * h * (h > 0.5)], inputs)
    assert reading.chi == pytest.approx([9 * np.mean(inputs > 0.5)], rel=0.01)
    assert any("jumps" in note for note in reading.notes)


@pytest.mark.parametrize("activation", [np.tanh, lambda z: np.maximum(z, 0)])
def test_tied_weights_85_times_too_large_are_chaotic_and_the_layer_is_named(activation):
    entry, tied = gaussian(30, 100) / 30**0.5, 85 * gaussian(100, 100, seed=1) / 10
    layers = {"entry": lambda h: activation(h @ entry)}
    layers |= {f"tied{index}": lambda h: activation(h @ tied) for index in range(4)}
    reading = critlab.probe(layers, gaussian(64, 30, seed=2))
    worst = reading.layers[reading.verdict.worst_layer].name
    assert (reading.verdict.phase, worst[:4]) == ("chaotic", "tied")
    assert f"({worst})" in " ".join(critlab.readout(reading, verbose=True).split())


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_norms_are_told_from_saturation(dtype):
    weight, bias = gaussian(40, 40) / 6, gaussian(40)

    def normalised(function):
        layers = [lambda h: function(h).astype(dtype)]
        return critlab.probe(layers, gaussian(8, 40, seed=1), probes=2).session.normalised

    assert normalised(lambda h: np.maximum(standardised(h @ weight + bias, 1), 0))
    assert normalised(lambda h: h + np.tanh(standardised(h, 1)) @ weight)
    assert not normalised(lambda h: np.maximum(h @ weight + bias, 0))
    assert not normalised(lambda h: np.tanh(h @ weight + bias))
    assert not normalised(lambda h: h + np.tanh(85 * h @ weight) @ weight)


def test_hand_written_batch_statistics_are_found():
    weight, inputs = gaussian(12, 12), gaussian(8, 12, seed=1)
    reading = critlab.probe(
        [lambda h: np.tanh(standardised(h @ weight, 0))] * 2, inputs, probes=200
    )

    def block(h):
        return torch.batch_norm(h @ torch.tensor(weight), *[None] * 4, True, 0, 1e-5, False).tanh()

    assert_matches(reading, dense_figures([block] * 2, lambda h: h, torch.tensor(inputs)))


def test_dropout_is_held_still_and_its_generator_put_back():
    class Network:
        def __init__(self):
            self.rng = np.random.default_rng(5)

        def drop(self, h):
            return h * (self.rng.random(h.shape) < 0.25) * 4

    network = Network()
    reading = critlab.probe([lambda h: network.drop(h)], gaussian(16, 200))
    assert reading.chi == pytest.approx([4], rel=0.1)
    assert reading.participation == pytest.approx([50], rel=0.1)
    assert network.rng.random() == Network().rng.random()


def test_chosen_layers_keep_the_gain_from_the_input():
    reading = critlab.probe([lambda h: 2 * h, lambda h: 3 * h], gaussian(4, 5), layers="layer2")
    assert (reading.chi, reading.gain) == (pytest.approx([9]), pytest.approx([36]))


@pytest.mark.parametrize(
    ("functions", "says"),
    [
        ([], "nothing to measure"),
        ([np.tanh, 3], "nothing to measure"),
        ([np.tanh, lambda h: None], "layer2 must return an array.*NoneType"),
        (
            [np.tanh, lambda h: np.sign(np.sin(np.tile(9 * h, 2)))],
            "layer2 has no slope",
        ),
        ([lambda h: h + np.sign(np.sin(9 * h))], "layer1 has no slope"),
        ([lambda h: h.T], r"shape \(5, 4\)"),
        ([lambda h: h * np.random.default_rng().random(h.shape)], "draws random numbers"),
        ([lambda h: h @ np.ones((3, 3))], "could not be run.*ValueError"),
    ],
)
def test_bad_functions_get_one_line(functions, says):
    with pytest.raises(critlab.InputError, match=says):
        critlab.probe(functions, gaussian(4, 5))
