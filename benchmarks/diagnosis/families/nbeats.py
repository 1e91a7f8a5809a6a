"""N-BEATS and N-HiTS: each block takes what it explains from the past, and adds to the forecast."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

PAST, HORIZON = 16, 4


class GenericBasis(nn.Module):
    size = PAST + HORIZON

    def forward(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        return theta[:, :PAST], theta[:, PAST:]


class InterpolatedBasis(nn.Module):
    def __init__(self, stride: int) -> None:
        super().__init__()
        self.size = PAST + HORIZON // stride

    def forward(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        return theta[:, :PAST], F.interpolate(theta[:, None, PAST:], HORIZON, mode="linear")[:, 0]


def polynomials(length: int) -> Tensor:
    return (torch.arange(length) / length) ** torch.arange(3)[:, None]


def harmonics(length: int) -> Tensor:
    angles = 2 * math.pi * torch.arange(1, 5)[:, None] * torch.arange(length) / PAST
    return torch.cat([angles.cos(), angles.sin()])


class FixedBasis(nn.Module):
    def __init__(self, past: Tensor, future: Tensor) -> None:
        super().__init__()
        self.size = 2 * len(past)
        self.register_buffer("past", past)
        self.register_buffer("future", future)

    def forward(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        backward, forward = theta.chunk(2, 1)
        return backward @ self.past, forward @ self.future


class Block(nn.Module):
    def __init__(self, k: Knobs, basis: nn.Module, stride: int = 1) -> None:
        super().__init__()
        self.pool = nn.MaxPool1d(stride) if stride > 1 else nn.Identity()
        layers = (
            parts.chain(
                nn.Linear(k.width if i else PAST // stride, k.width),
                parts.norm(k, k.width),
                parts.act(k),
                parts.dropout(k),
            )
            for i in range(k.depth)
        )
        self.layers = parts.stack(layers, k, k.width)
        self.theta, self.basis = nn.Linear(k.width, basis.size), basis

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.basis(self.theta(self.layers(self.pool(x[:, None])[:, 0])))


class NBeats(nn.Module):
    """Three blocks of `depth` layers. With no skip, each reads the last one's backcast alone."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip = k.skip
        if k.style == "nhits":
            blocks = (Block(k, InterpolatedBasis(stride), stride) for stride in (4, 2, 1))
        elif k.style == "interpretable":
            curves = (polynomials, harmonics, harmonics)
            blocks = (Block(k, FixedBasis(curve(PAST), curve(HORIZON))) for curve in curves)
        else:
            blocks = (Block(k, GenericBasis()) for _ in range(3))
        self.blocks = nn.ModuleList(blocks)

    @property
    def head(self) -> nn.Linear:
        return self.blocks[-1].theta

    def forward(self, x: Tensor) -> Tensor:
        residual = x.mT.flatten(0, 1)  # each series is forecast on its own
        total = residual.new_zeros(len(residual), HORIZON)
        for block in self.blocks:
            backcast, forecast = block(residual)
            if self.skip:
                residual, total = residual - backcast, total + forecast
            else:
                residual, total = backcast, forecast
        return total.unflatten(0, (len(x), -1)).mT


FAMILY = Family(
    "nbeats",
    "forecast",
    NBeats,
    Knobs(2, 32, "generic", skip=True),
    common={
        "width": [32, 48, 64],
        "style": ["generic", "interpretable", "nhits"],
        "act": ["relu", "relu", "relu", "gelu", "leaky"],
        "skip": True,
    },
    usual=[
        {"depth": [2, 4, 4], "start": knobs.SOUND, "quirk": knobs.HEADS},
        {"depth": 2, "norm": ["none", "bn", "ln"], "dropout": [0.0, 0.0, 0.1]},
    ],
    bold=[
        {"depth": [3, 4, 6], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [3, 4], "start": knobs.SMALL, "skip": [True, False]},
        {"depth": [2, 4], "start": knobs.LARGE, "norm": ["none", "none", "ln"]},
    ],
    harsh=[
        {"depth": [6, 8], "width": 32, "skip": False, "start": ["default", "sd0.02"]},
        {"depth": [3, 4], "start": ["he2", "he3", "sd1"]},
        {"depth": [4, 8], "act": "sigmoid", "start": knobs.SOUND, "skip": [True, False]},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
