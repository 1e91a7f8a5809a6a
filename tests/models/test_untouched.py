"""Probing never changes training."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import critlab


class Restless(nn.Module):
    """Draws on every random stream, and keeps state in every way."""

    def __init__(self):
        super().__init__()
        self.noise, self.rng = torch.Generator().manual_seed(1), np.random.default_rng(2)
        self.register_buffer("level", torch.zeros(()))
        self.gain = nn.Parameter(torch.ones(()))
        self.calls, self.history, self.total = 0, [], torch.zeros(())

    def forward(self, x):
        self.calls += 1
        self.history.append(self.calls)
        self.total += 1
        self.level = 0.9 * self.level + 0.1 * x.detach().mean()
        self.gain.data.mul_(0.99)
        drawn = random.random() + np.random.rand() + self.rng.random() + len(self.history)
        return (
            self.gain * x
            + self.level
            + 0.01 * (drawn + self.total) * torch.rand((), generator=self.noise)
        )


def train(watched, tmp_path):
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    model = nn.Sequential(
        *(
            nn.utils.spectral_norm(nn.Linear(6, 12)),
            nn.BatchNorm1d(12),
            nn.ReLU(True),
            nn.Dropout(),
        ),
        *(nn.Linear(12, 12), Restless(), nn.Tanh(), nn.Linear(12, 3)),
    )
    optimizer, inputs = torch.optim.Adam(model.parameters(), 0.01), torch.randn(8, 6)
    lab = (
        critlab.watch(model, inputs, every=1, probes=2, out=tmp_path / "run.json")
        if watched
        else None
    )
    for step in range(6):
        loss = model(torch.randn(8, 6)).square().mean()
        if lab:
            lab.step(loss)  # the hardest moment: a graph is waiting, and gradients have built up
        loss.backward()
        if step % 2:
            optimizer.step()
            optimizer.zero_grad()
    if lab:
        lab.close()
        assert len(lab.session.snapshots) == 7
    return model.state_dict(), torch.rand(1).item(), np.random.rand(), random.random()


def test_weights_end_the_same_whether_watched_at_every_step_or_never(tmp_path):
    (watched, *draws), (plain, *plain_draws) = train(True, tmp_path), train(False, tmp_path)
    assert draws == plain_draws
    torch.testing.assert_close(watched, plain, rtol=0, atol=0)


@pytest.mark.parametrize("fails", [False, True])
def test_modes_hooks_gradients_and_inputs_are_as_they_were(fails):
    model = nn.Sequential(nn.ReLU(True), nn.Linear(4, 4), nn.BatchNorm1d(4).eval(), nn.Linear(4, 2))
    model[1].bias.requires_grad_(False)
    pulled = []
    model[1].register_full_backward_hook(lambda *_: pulled.append(1))
    model[1].weight.register_hook(pulled.append)
    model[3].register_forward_hook(lambda *_: 1 / 0 if fails else None)
    inputs = torch.randn(4, 4)

    def state():
        attributes = [{name: id(value) for name, value in vars(m).items()} for m in model.modules()]
        hooks = [len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.modules()]
        weights = [(id(p), p.requires_grad, p.grad, p._version) for p in model.parameters()]
        return attributes, hooks, weights, inputs.tolist(), torch.is_grad_enabled()

    before = state()
    if fails:
        with pytest.raises(critlab.InputError, match="ZeroDivisionError"):
            critlab.probe(model, inputs, training=False)
    else:
        critlab.probe(model, inputs, training=False)
    assert state() == before
    assert not pulled
