"""Networks from a point to a colour: SIREN, Fourier features and NeRF's encoding."""

import math

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class Sine(nn.Module):
    def __init__(self, k: Knobs, features: int, omega: float) -> None:
        super().__init__()
        self.k, self.omega = k, omega
        self.linear = nn.Linear(features, k.width)

    def restart(self) -> None:
        """SIREN's own start is this family's default."""
        if self.k.start == "default" and self.k.quirk != "linear_start":
            n = self.linear.in_features
            bound = 1 / n if n == 2 else math.sqrt(6 / n) / self.omega
            self.linear.weight.uniform_(-bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        return torch.sin(self.omega * self.linear(x))


class Waves(nn.Module):
    def __init__(self, frequencies: Tensor) -> None:
        super().__init__()
        self.register_buffer("frequencies", frequencies)

    def forward(self, x: Tensor) -> Tensor:
        angles = 2 * math.pi * x @ self.frequencies
        return torch.cat([angles.sin(), angles.cos()], -1)


def encoding(kind: str, number: float) -> tuple[nn.Module, int]:
    if kind == "fourier":
        return Waves(number * torch.randn(2, 32)), 64
    if kind == "octaves":
        octaves = 2.0 ** torch.arange(number) / 4
        return Waves(torch.kron(torch.eye(2), octaves[None])), 4 * int(number)
    return nn.Identity(), 2


class Field(nn.Module):
    """The number in the style is ω, the frequencies' deviation, or the count of octaves."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        kind, _, number = k.style.partition("_")
        self.encode, features = encoding(kind, float(number or 0))
        sizes = [features, *[k.width] * (k.depth - 1)]
        if kind == "siren":
            layers = [Sine(k, size, float(number)) for size in sizes]
        else:
            layers = [nn.Sequential(nn.Linear(size, k.width), parts.act(k)) for size in sizes]
        self.layers = parts.stack(layers, k, k.width)
        self.head = nn.Linear(k.width, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(self.encode(x)))


ENCODED = ["fourier_0.5", "fourier_1", "fourier_2", "octaves_4", "octaves_6", "plain"]
FAMILY = Family(
    "coordinate",
    "field",
    Field,
    Knobs(2, 64, "fourier_1"),
    common={"width": [48, 64, 96], "style": ENCODED, "act": knobs.RECTIFIERS},
    usual=[
        {"depth": [2, 3, 4, 5, 8], "style": ["siren_30", "siren_30", "siren_10"], "act": "sine"},
        {"depth": [2, 3, 4, 6, 8], "start": knobs.SOUND, "quirk": knobs.HEADS},
    ],
    bold=[
        {
            "depth": [3, 5, 8],
            "style": ["siren_30", "siren_10"],
            "act": "sine",
            "start": ["xavier", "he", "sd0.02", "sd0.001"],
        },
        {
            "depth": [3, 5, 8],
            "style": ["siren_30", "siren_10", "siren_1"],
            "act": "sine",
            "quirk": "linear_start",
        },
        {"depth": [4, 16, 32], "style": ["siren_30", "siren_100", "siren_300"], "act": "sine"},
        {"depth": [3, 4], "style": ["fourier_5", "fourier_10", "fourier_50", "octaves_12"]},
        {"depth": [14, 20, 32], "act": knobs.ANY_ACT, "start": ["default", "xavier"]},
        {"depth": [5, 8, 14], "act": knobs.ANY_ACT, "start": knobs.SMALL + knobs.LARGE},
    ],
    more="bubububmubububu",
    mistakes=[*knobs.MISTAKES, {"scale": "raw"}],
)
