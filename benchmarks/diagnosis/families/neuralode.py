"""Neural ODEs that predict a trajectory, by backpropagating through a solver with fixed steps."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

STATE, LATENT, TIMES = 2, 8, 3
Field = Callable[[Tensor], Tensor]


def euler(field: Field, z: Tensor, dt: float) -> Tensor:
    return z + dt * field(z)


def midpoint(field: Field, z: Tensor, dt: float) -> Tensor:
    return z + dt * field(z + dt / 2 * field(z))


def runge_kutta(field: Field, z: Tensor, dt: float) -> Tensor:
    k1 = field(z)
    k2 = field(z + dt / 2 * k1)
    k3 = field(z + dt / 2 * k2)
    k4 = field(z + dt * k3)
    return z + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


# Each solver, and its steps from one observed time to the next.
SOLVERS = {"euler": (euler, 2), "midpoint": (midpoint, 1), "rk4": (runge_kutta, 1)}


class NeuralODE(nn.Module):
    """The state evolves in a larger, latent space. `depth` counts the field's hidden layers."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.solver, self.steps = SOLVERS[k.style]
        self.encoder = nn.Linear(STATE, LATENT)
        layers = (
            parts.chain(
                nn.Linear(k.width if i else LATENT, k.width), parts.norm(k, k.width), parts.act(k)
            )
            for i in range(k.depth)
        )
        self.field = nn.Sequential(*parts.stack(layers, k, k.width), nn.Linear(k.width, LATENT))
        self.head = nn.Linear(LATENT, STATE)

    def branch_ends(self) -> list[nn.Module]:
        return [self.field[-1]]

    def forward(self, x: Tensor) -> Tensor:
        z, trajectory = self.encoder(x), []
        for _ in range(TIMES):
            for _ in range(self.steps):
                z = self.solver(self.field, z, 1 / self.steps)
            trajectory.append(z)
        return self.head(torch.stack(trajectory, 1))


FAMILY = Family(
    "neuralode",
    "pendulum",
    NeuralODE,
    Knobs(1, 32, "rk4", "tanh"),
    common={
        "width": [24, 32, 48],
        "style": ["euler", "midpoint", "rk4"],
        "act": ["tanh", "tanh", "softplus", "elu", "silu", "relu"],
    },
    usual=[
        {"depth": [1, 2], "start": ["default", "default", "sd0.1"]},
        {
            "depth": [1, 2, 3],
            "style": ["euler", "midpoint"],
            "start": knobs.SOUND,
            "norm": ["none", "none", "ln"],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [4, 6], "style": "midpoint", "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 3], "start": knobs.SMALL},
        {"depth": [1, 2], "start": knobs.LARGE, "norm": ["none", "none", "ln"]},
    ],
    harsh=[
        {"depth": [9, 12], "width": 24, "style": "midpoint", "start": ["sd0.02", "sd0.01"]},
        {"depth": [2, 3], "start": ["he3", "he5", "sd1"]},
        {"depth": [2, 3], "act": ["relu", "softplus", "elu"], "start": ["he2", "sd0.5"]},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
