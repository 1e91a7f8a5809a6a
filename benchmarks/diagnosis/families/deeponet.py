"""DeepONets: the dot product of a branch that reads a function and a trunk that reads a point."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

SENSORS = 16


def layer(k: Knobs, inputs: int) -> nn.Sequential:
    return parts.chain(nn.Linear(inputs, k.width), parts.norm(k, k.width), parts.act(k))


class Perceptron(nn.Module):
    def __init__(self, k: Knobs, inputs: int) -> None:
        super().__init__()
        self.skip, self.first = k.skip, layer(k, inputs)
        self.layers = nn.ModuleList(layer(k, k.width) for _ in range(k.depth - 1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        for hidden in self.layers:
            x = x + hidden(x) if self.skip else hidden(x)
        return x


class ModifiedPerceptron(nn.Module):
    """Each layer blends two encodings of the input, as is common in physics-informed networks."""

    def __init__(self, k: Knobs, inputs: int) -> None:
        super().__init__()
        self.u, self.v = layer(k, inputs), layer(k, inputs)
        self.gates = nn.ModuleList(layer(k, k.width if i else inputs) for i in range(k.depth))

    def forward(self, x: Tensor) -> Tensor:
        u, v = self.u(x), self.v(x)
        for gate in self.gates:
            share = gate(x)
            x = (1 - share) * u + share * v
        return x


class DeepONet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        body = ModifiedPerceptron if k.style == "modified" else Perceptron
        self.branch = parts.chain(body(k, SENSORS), parts.neck(k, k.width))
        self.trunk = nn.Sequential(body(k, 1), nn.Linear(k.width, k.width), parts.act(k))
        self.head, self.offset = nn.Linear(k.width, k.width), nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        coefficients = self.head(self.branch(x[:, :SENSORS]))
        basis = self.trunk(x[:, SENSORS:, None])
        return torch.einsum("bp,bqp->bq", coefficients, basis) + self.offset


FAMILY = Family(
    "deeponet",
    "antiderivatives",
    DeepONet,
    Knobs(2, 32, "plain", "tanh", "xavier"),
    common={
        "width": [24, 32, 40],
        "style": ["plain", "plain", "modified"],
        "act": ["tanh", "tanh", "relu", "relu", "gelu", "silu"],
    },
    usual=[
        {"depth": [2, 3, 4], "start": ["xavier", "xavier", "default"]},
        {
            "depth": [2, 3],
            "style": "plain",
            "start": knobs.SOUND,
            "norm": ["none", "none", "ln"],
            "skip": [False, True],
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {
            "depth": [6, 8],
            "style": "plain",
            "act": [*knobs.ANY_ACT, "sine"],
            "start": knobs.SOUND,
            "skip": [False, False, True],
        },
        {"depth": [3, 4, 6], "start": knobs.SMALL},
        {"depth": [2, 4], "start": knobs.LARGE},
    ],
    harsh=[
        {"depth": [12, 16], "width": 24, "style": "plain", "start": ["default", "sd0.02"]},
        {"depth": [4, 6], "act": ["tanh", "relu", "sine"], "start": ["he3", "he5", "sd1"]},
        {"depth": [6, 9], "style": "plain", "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
