"""Hamiltonian networks: a learnt energy, whose gradient gives a system's rates of change."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

FREEDOMS = 2


def hidden_layers(k: Knobs, inputs: int) -> nn.Sequential:
    layers = (
        parts.chain(
            nn.Linear(k.width if i else inputs, k.width), parts.norm(k, k.width), parts.act(k)
        )
        for i in range(k.depth)
    )
    return parts.stack(layers, k, k.width)


class HamiltonianNetwork(nn.Module):
    """A separable energy is a potential of the positions plus a kinetic term of the momenta."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        terms = 2 if k.style == "separable" else 1
        self.terms = nn.ModuleList(hidden_layers(k, 2 * FREEDOMS // terms) for _ in range(terms))
        # A constant added to the energy would change nothing.
        self.head = nn.Linear(terms * k.width, 1, bias=False)

    def energy(self, state: Tensor) -> Tensor:
        pieces = zip(self.terms, state.chunk(len(self.terms), 1), strict=True)
        return self.head(torch.cat([term(piece) for term, piece in pieces], 1))

    def forward(self, x: Tensor) -> Tensor:
        # The answer is itself a gradient, so it needs autograd in evaluation too.
        with torch.enable_grad():
            state = x if x.requires_grad else x.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self.energy(state).sum(), state, create_graph=True)
        by_position, by_momentum = slope.chunk(2, 1)
        return torch.cat([by_momentum, -by_position], 1)


FAMILY = Family(
    "hamiltonian",
    "coupled_pendulums",
    HamiltonianNetwork,
    Knobs(2, 48, "joint", "tanh", "orth"),
    common={
        "width": [32, 48, 64],
        "style": ["joint", "joint", "separable"],
        "act": ["tanh", "tanh", "softplus", "silu", "gelu"],
    },
    usual=[
        {"depth": [2, 3], "start": ["orth", "default", "xavier"]},
        {"depth": [1, 2, 3], "start": knobs.SOUND, "quirk": knobs.HEADS},
    ],
    bold=[
        {
            "depth": [4, 6],
            "width": 32,
            "act": knobs.ANY_ACT,
            "start": knobs.SOUND,
            "norm": ["none", "none", "ln"],
        },
        {"depth": [2, 4], "start": knobs.SMALL},
        {"depth": [2, 3], "start": knobs.LARGE},
    ],
    harsh=[
        {"depth": [8, 12], "width": 32, "style": "joint", "start": ["default", "sd0.02"]},
        {"depth": [3, 4], "start": ["he3", "he5", "sd1"]},
        {"depth": [3, 5], "width": 32, "act": ["sigmoid", "relu"], "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
