"""Energies of molecules from messages that depend on distance: SchNet and EGNN."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

ATOMS, ELEMENTS, GAUSSIANS, CUTOFF = 5, 3, 10, 5.0


class ShiftedSoftplus(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.softplus(x) - math.log(2)


def act(k: Knobs) -> nn.Module:
    return ShiftedSoftplus() if k.act == "softplus" else parts.act(k)


def mlp(k: Knobs, inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, k.width), act(k), nn.Linear(k.width, k.width))


class Interaction(nn.Module):
    """SchNet's convolution, whose filter is a function of the distance."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.register_buffer("centres", torch.linspace(0, CUTOFF, GAUSSIANS))
        self.filter = mlp(k, GAUSSIANS)
        self.source, self.update = nn.Linear(k.width, k.width, bias=False), mlp(k, k.width)

    def forward(self, h: Tensor, distance: Tensor, others: Tensor) -> Tensor:
        basis = (-0.5 * ((distance - self.centres) / self.centres[1]).square()).exp()
        envelope = 0.5 * (1 + (math.pi * distance.clamp(max=CUTOFF) / CUTOFF).cos())
        return self.update((self.source(h)[:, others] * self.filter(basis) * envelope).sum(2))


class EdgeMessages(nn.Module):
    """EGNN's layer as used for energies, where the atoms do not move."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.edge = nn.Sequential(*mlp(k, 2 * k.width + 1), act(k))
        self.update = mlp(k, 2 * k.width)

    def forward(self, h: Tensor, distance: Tensor, others: Tensor) -> Tensor:
        senders = h[:, others]
        edges = torch.cat([h[:, :, None].expand_as(senders), senders, distance.square()], 3)
        return self.update(torch.cat([h, self.edge(edges).sum(2)], 2))


class EnergyNet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, layer = k.skip, Interaction if k.style == "schnet" else EdgeMessages
        self.register_buffer(
            "others", (torch.arange(ATOMS)[:, None] + torch.arange(1, ATOMS)) % ATOMS
        )
        self.embed = nn.Linear(ELEMENTS, k.width)
        self.layers = nn.ModuleList(layer(k) for _ in range(k.depth))
        self.norms = nn.ModuleList(parts.norm(k, k.width) for _ in range(k.depth))
        self.readout = parts.chain(parts.neck(k, k.width), nn.Linear(k.width, k.width // 2), act(k))
        self.head = nn.Linear(k.width // 2, 1)

    def branch_ends(self) -> list[nn.Module]:
        return [layer.update[-1] for layer in self.layers]

    def forward(self, x: Tensor) -> Tensor:
        position, h = x[..., :3], self.embed(x[..., 3:])
        distance = (position[:, :, None] - position[:, self.others]).norm(dim=3, keepdim=True)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            out = layer(h, distance, self.others)
            h = norm(h + out if self.skip else out)
        return self.head(self.readout(h)).sum(1)


FAMILY = Family(
    "molecule",
    "molecules",
    EnergyNet,
    Knobs(2, 16, "schnet", "softplus", "xavier", skip=True),
    common={
        "width": [16, 24],
        "style": ["schnet", "egnn"],
        "act": ["silu", "silu", "softplus", "relu"],
        "skip": True,
    },
    usual=[
        {
            "depth": [1, 2, 3],
            "style": "schnet",
            "act": "softplus",
            "start": ["xavier", "xavier", "default"],
            "quirk": knobs.HEADS,
        },
        {"depth": [1, 2, 3], "style": "egnn", "act": "silu"},
        {
            "depth": [1, 2],
            "start": knobs.SOUND,
            "norm": ["none", "ln"],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [3, 4], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [2, 3], "start": knobs.SMALL, "skip": [True, False]},
        {"depth": [1, 3], "start": knobs.LARGE, "norm": ["none", "ln"]},
    ],
    harsh=[
        {"depth": [4, 5], "width": 16, "skip": False, "start": ["default", "sd0.02"]},
        {"depth": [2, 3], "start": ["he2", "he3", "sd1"]},
        {"depth": [3, 4], "act": "sigmoid", "skip": False, "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
