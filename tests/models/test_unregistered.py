"""Layers in a plain list, which `parameters()` does not give to the optimiser."""

import copy

import pytest
import torch
from torch import nn

import critlab


class Listed(nn.Module):
    def __init__(self, hold=list, calls=True):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.head, self.calls = nn.Linear(8, 8), nn.Linear(8, 3), calls
        self.blocks = hold(
            [nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU()) for _ in range(2)]
        )

    def forward(self, x):
        x = self.first(x).tanh()
        for block in self.blocks.values() if isinstance(self.blocks, dict) else self.blocks:
            x = block(x) if self.calls else x
        return self.head(x)


def found(reading):
    return [each for each in reading.verdict.findings if each.code == "unregistered_layers"]


@pytest.mark.parametrize("hold", [list, tuple, lambda blocks: dict(enumerate(blocks))])
def test_the_attribute_that_hides_layers_is_named(hold):
    (finding,) = found(critlab.probe(nn.Sequential(Listed(hold)), torch.randn(32, 8)))
    assert finding.severity == "warning" and "0.blocks" in finding.evidence


def test_layers_that_are_registered_frozen_or_never_called_are_no_finding():
    frozen, aliased = Listed(), Listed()
    nn.ModuleList(frozen.blocks).requires_grad_(False)
    aliased.registered = nn.ModuleList(aliased.blocks)
    for model in (Listed(nn.ModuleList), frozen, aliased, Listed(calls=False)):
        assert not found(critlab.probe(model, torch.randn(32, 8)))


def test_a_probe_and_a_check_leave_their_running_statistics_alone():
    model, x, y = Listed(), torch.randn(64, 8), torch.randint(3, (64,))
    hidden = nn.ModuleList(model.blocks)
    before = copy.deepcopy(hidden.state_dict())
    critlab.probe(model, x)
    checked = critlab.check(model, (x, y), nn.CrossEntropyLoss(), steps=10, progress=False)
    torch.testing.assert_close(hidden.state_dict(), before, rtol=0, atol=0)
    assert found(checked) and all(each.grad is None for each in hidden.parameters())
