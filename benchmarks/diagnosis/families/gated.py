"""Highway networks and stacks of gated linear units."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class Highway(nn.Module):
    """The number in the style is the gate's first bias: below zero, it mostly carries."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.act, self.first_bias = parts.FUNCTIONS[k.act], float(k.style.removeprefix("highway"))
        self.transform = nn.Linear(k.width, k.width)
        self.gate = nn.Linear(k.width, k.width)

    def restart(self) -> None:
        self.gate.bias.fill_(self.first_bias)

    def forward(self, x: Tensor) -> Tensor:
        gate = torch.sigmoid(self.gate(x))
        return gate * self.act(self.transform(x)) + (1 - gate) * x


class GatedUnit(nn.Module):
    """GLU with a sigmoid, and GEGLU, SwiGLU or ReGLU with the others."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.act = k.skip, parts.act(k)
        self.norm = parts.norm(k, k.width)
        self.both = nn.Linear(k.width, 2 * k.width)
        self.out = nn.Linear(k.width, k.width) if k.skip else nn.Identity()
        self.scale = parts.branch_scale(k, k.width)

    def branch_ends(self) -> list[nn.Module]:
        return [self.out]

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.both(self.norm(x)).chunk(2, -1)
        out = self.out(value * self.act(gate))
        return x + self.scale(out) if self.skip else out


class Gated(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        layer = GatedUnit if k.style == "glu" else Highway
        self.embed = nn.Linear(49, k.width)
        self.layers = parts.stack((layer(k) for _ in range(k.depth)), k, k.width)
        self.drop = parts.dropout(k)
        self.head = nn.Linear(k.width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.drop(self.layers(self.embed(x.flatten(1)))))


GATES = ["sigmoid", "silu", "gelu", "relu"]
FAMILY = Family(
    "gated",
    "small_images",
    Gated,
    Knobs(2, 48, "highway-1"),
    common={"width": [32, 48, 64], "style": "glu", "act": GATES, "scale": ["std", "std", "unit"]},
    usual=[
        {
            "depth": [2, 4, 8],
            "style": ["highway-1", "highway-2", "highway0"],
            "act": ["relu", "tanh"],
            "start": knobs.SOUND,
            "quirk": knobs.HEADS,
        },
        {
            "depth": [12, 20, 40],
            "style": ["highway-2", "highway-4"],
            "act": ["relu", "tanh"],
            "start": knobs.SOUND,
        },
        {
            "depth": [2, 4, 8, 16],
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": ["ln", "rms", "bn"],
            "skip": True,
            "quirk": knobs.BRANCHES,
        },
        {"depth": [1, 2, 3], "start": knobs.SOUND, "dropout": [0.0, 0.2]},
    ],
    bold=[
        {
            "depth": [16, 28, 48],
            "style": ["highway0", "highway1", "highway3"],
            "act": ["relu", "tanh"],
            "start": ["default", "xavier", "sd0.02"],
        },
        {
            "depth": [6, 12, 24],
            "style": ["highway-2", "highway0"],
            "act": ["relu", "tanh"],
            "start": knobs.LARGE,
        },
        {"depth": [4, 6, 10, 16], "start": [*knobs.SOUND, "sd0.02"]},
        {"depth": [8, 16, 28], "start": knobs.SOUND, "norm": ["ln", "bn"]},
        {"depth": [3, 6, 12], "start": ["xavier", "he", "he2"], "skip": True},
    ],
    more="ubumbuubuubmubu",
    mistakes=knobs.MISTAKES,
)
