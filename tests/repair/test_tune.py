import copy

import keras
import numpy as np
import pytest
import torch
from torch import nn

import critlab
from tests.models.dense import own_jacobians
from tests.models.test_blocks import ResNet


def dense(depth, *after, std=None):
    model = nn.Sequential()
    for _ in range(depth):
        model.extend([nn.Linear(32, 32, bias=std is None), *(part() for part in after)])
        if std:
            nn.init.normal_(model[-1 - len(after)].weight, std=std)
    return model.append(nn.Linear(32, 3))


@pytest.mark.parametrize(
    ("activation", "std", "was"),
    [(nn.ReLU, None, "ordered"), (nn.Tanh, 1.0, "chaotic"), (nn.ReLU, 1e5, "chaotic")],
)
def test_a_sick_stack_gets_a_gain_of_1_by_the_scales_reported(activation, std, was):
    model, inputs = dense(10, activation, std=std), torch.randn(64, 32)
    before = copy.deepcopy(model)
    assert critlab.probe(model, inputs, probes=2).verdict.phase == was
    reading = critlab.tune(model, inputs, "scale", probes=8)
    assert reading.verdict.phase == "critical"
    assert (own_jacobians(model[:-1], inputs) ** 2).sum(1).mean() == pytest.approx(1, rel=0.15)
    for old, new, scale in zip(before[::2], model[::2], [*reading.scales, 1], strict=True):
        torch.testing.assert_close(new.weight, old.weight * scale, rtol=1e-4, atol=0)
        torch.testing.assert_close(new.bias, old.bias)


def test_where_scale_cannot_help_nothing_changes_and_no_repair_is_claimed():
    model = dense(10, lambda: nn.BatchNorm1d(32), nn.ReLU)
    before = copy.deepcopy(model.state_dict())
    reading = critlab.tune(model, torch.randn(64, 32), "scale", probes=4)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert reading.verdict.phase == "chaotic"
    assert "made no repair" in reading.notes[-1]


def test_a_residual_branch_that_ends_in_a_norm_is_shrunk_by_that_norms_gain():
    class Block(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    blocks = [Block(nn.ReLU(), nn.Linear(32, 32), nn.BatchNorm1d(32)) for _ in range(8)]
    weight, inputs = blocks[3][1].weight.clone(), torch.randn(64, 32)
    reading = critlab.tune(nn.Sequential(*blocks), inputs, "scale", probes=4)
    assert reading.gain[-1] == pytest.approx(2, rel=0.1)
    assert torch.equal(blocks[3][1].weight, weight)
    assert blocks[3][2].weight[0].item() == pytest.approx(reading.scales[3], rel=1e-4)


def test_tied_weights_are_scaled_once():
    tied = nn.Linear(8, 8)
    reading = critlab.tune(
        nn.Sequential(tied, nn.Tanh(), tied, nn.Tanh()), torch.randn(32, 8), "scale"
    )
    assert reading.scales[1] == 1
    assert reading.gain[0] == pytest.approx(1, rel=0.05)
    assert "Not tuned" in reading.notes[-1]


def test_an_interruption_leaves_every_weight_as_it_was():
    model, calls = ResNet(), iter(range(12))
    before = copy.deepcopy(model.state_dict())

    def interrupt(*_):
        if next(calls, None) is None:
            raise KeyboardInterrupt

    model.register_forward_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        critlab.tune(model, torch.randn(4, 3, 8, 8), "scale")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_keras():
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(32, "relu") for _ in range(6)]
    model = keras.Sequential([keras.Input((32,)), *hidden, keras.layers.Dense(3)])
    before = hidden[2].kernel.numpy()
    reading = critlab.tune(
        model, np.random.default_rng(0).standard_normal((64, 32)), "scale", probes=8
    )
    assert reading.gain == pytest.approx([1] * 6, rel=0.15)
    np.testing.assert_allclose(hidden[2].kernel.numpy(), before * reading.scales[2], rtol=1e-4)


def test_functions_cannot_be_tuned():
    with pytest.raises(critlab.InputError, match="scale them yourself"):
        critlab.tune([np.tanh], np.ones((2, 2)))
