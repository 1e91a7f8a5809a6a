"""The quick pushes against the stock ones, and float32 sums at the ends of their range."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import critlab
from critlab.models import adapt
from critlab.models.interface import Choices


class Around(nn.Module):
    """The layer gets a transposed tensor, and its result is changed in place."""

    def __init__(self, layer, checkpointed):
        super().__init__()
        self.first, self.layer, self.checkpointed = nn.Linear(4, 4), layer, checkpointed

    def inner(self, x):
        return self.layer(self.first(x).mT).relu_().mT

    def forward(self, x):
        return (
            checkpoint(self.inner, x, use_reentrant=False) if self.checkpointed else self.inner(x)
        )


@pytest.mark.parametrize("checkpointed", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2),
        nn.Conv1d(4, 2, 3, padding="same", padding_mode="circular"),
        nn.ConvTranspose1d(4, 2, 3, stride=2, padding=1, output_padding=1),
        nn.LayerNorm(6),
        nn.LayerNorm((4, 6), elementwise_affine=False),
        nn.BatchNorm1d(4, track_running_stats=False),
        nn.BatchNorm1d(4).eval(),
        nn.InstanceNorm1d(4, affine=True),
    ],
    ids=str,
)
def test_a_push_is_its_jvp(layer, checkpointed):
    model = Around(layer, checkpointed).double()
    for weight in layer.parameters():
        nn.init.normal_(weight)
    inputs, tangent = torch.randn(2, 3, 6, 4, dtype=torch.float64)
    adapter = adapt(model, inputs, Choices())
    with adapter.held():
        pushed = adapter.forward(range(3)).jvp(tangent.reshape(1, 3, -1))
    _, expected = torch.autograd.functional.jvp(model.inner, inputs, tangent)
    torch.testing.assert_close(pushed[0], expected.flatten(1))


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_squares_past_the_range_of_float32_are_measured(scale):
    model = nn.Sequential(nn.Linear(8, 8, bias=False))
    nn.init.eye_(model[0].weight).detach().mul_(scale)
    reading = critlab.probe(model, torch.ones(20, 8))
    assert reading.chi + reading.q == pytest.approx([scale**2] * 2, rel=1e-4, abs=0)
    assert reading.participation == pytest.approx([8], rel=0.1)
