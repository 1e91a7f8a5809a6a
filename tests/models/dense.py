"""The oracle: every figure from dense Jacobians, by PyTorch's own automatic differentiation."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import jacrev


class Model(nn.Module):
    """Some modules, and a function that says how they are wired."""

    def __init__(self, wiring, **modules):
        super().__init__()
        self.wiring = wiring
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, *args, **kwargs):
        return self.wiring(self, *args, **kwargs)


def linears(count, width=16):
    return nn.ModuleList(nn.Linear(width, width) for _ in range(count))


def own_jacobians(function, batch):
    """Each sample's ∂output/∂input with the rest of the batch held fixed: (samples, out, in)."""

    def of_sample(index):
        def replaced(sample):
            return function(torch.cat([batch[:index], sample[None], batch[index + 1 :]]))[index]

        return jacrev(replaced)(batch[index]).reshape(-1, batch[0].numel())

    return torch.stack([of_sample(index) for index in range(len(batch))]).detach().double().numpy()


def ratios(jacobians):
    squares = np.linalg.svd(jacobians, compute_uv=False) ** 2
    return squares.sum(1) ** 2 / (squares**2).sum(1)


def dense_figures(blocks, head, inputs):
    """`blocks` are functions of a batch, applied in turn."""

    def through(count):
        def function(signal):
            for block in blocks[:count]:
                signal = block(signal)
            return signal

        return function

    figures = {name: [] for name in ("chi", "gain", "q", "participation", "surviving")}
    for index, block in enumerate(blocks):
        entering = through(index)(inputs).detach()
        for jacobians, size, ratio in (
            (own_jacobians(block, entering), "chi", "participation"),
            (own_jacobians(through(index + 1), inputs), "gain", "surviving"),
        ):
            figures[size].append((jacobians**2).sum(1).mean())
            figures[ratio].append(ratios(jacobians[:16]).mean())
        figures["q"].append(block(entering).square().mean().item())
    jacobians = own_jacobians(lambda signal: head(through(len(blocks))(signal)), inputs)
    figures["singular_values"] = np.linalg.svd(jacobians, compute_uv=False).mean(0).tolist()
    figures["effective_rank"] = ratios(jacobians).mean()
    return figures


TOLERANCES = {
    "chi": 0.03,
    "gain": 0.04,
    "q": 1e-4,
    "participation": 0.08,
    "surviving": 0.08,
    "singular_values": 1e-3,
    "effective_rank": 1e-3,
}


def assert_matches(snapshot, figures, **tolerances):
    for name, tolerance in (TOLERANCES | tolerances).items():
        if tolerance:
            expected = pytest.approx(figures[name], rel=tolerance, abs=1e-6)
            assert getattr(snapshot, name) == expected, name


def assert_maps_show(maps, jacobian, logits):
    def values(pictures):
        levels = np.frombuffer(pictures.data, np.int8).reshape(pictures.shape[0], -1)
        return levels * (pictures.scale / 127)

    assert maps.predicted == logits.argmax() and maps.predicted in maps.classes
    rows = jacobian[maps.classes]
    assert values(maps.sensitivity) == pytest.approx(rows, abs=0.005 * abs(rows).max())
    stretches = np.linalg.norm(jacobian @ values(maps.directions).T, axis=0)
    exact = np.linalg.svd(jacobian, compute_uv=False)
    assert stretches == pytest.approx(exact[: len(stretches)], rel=0.01)
