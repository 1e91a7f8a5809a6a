"""Fourier neural operators on a ring, as first published or with a factorised FNO's blocks."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

POINTS, MODES = 16, 5


class SpectralConv(nn.Module):
    """Mixes the channels of each low mode. The complex weights are stored as pairs of reals."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.rand(MODES, width, width, 2) / width**2)

    def forward(self, x: Tensor) -> Tensor:
        modes = torch.fft.rfft(x, dim=1)[:, :MODES]
        mixed = torch.einsum("bmi,mio->bmo", modes, torch.view_as_complex(self.weights))
        return torch.fft.irfft(mixed, POINTS, dim=1)


class Layer(nn.Module):
    """`skip` is the path around the spectral convolution: linear, or in F-FNO the identity."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.factorised = k.skip, k.style == "ffno"
        self.spectral, self.norm, self.act = (
            SpectralConv(k.width),
            parts.norm(k, k.width),
            parts.act(k),
        )
        self.linear = nn.Linear(k.width, k.width) if k.skip or self.factorised else None

    def forward(self, x: Tensor) -> Tensor:
        out = self.spectral(x)
        if self.factorised:
            out = self.linear(self.act(self.norm(out)))
            return x + out if self.skip else out
        return self.act(self.norm(out + self.linear(x) if self.skip else out))


class NeuralOperator(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.register_buffer("grid", torch.linspace(0, 1, POINTS)[:, None])
        self.lift = nn.Linear(2, k.width)
        self.layers = parts.stack((Layer(k) for _ in range(k.depth)), k, k.width)
        self.project = nn.Sequential(nn.Linear(k.width, 2 * k.width), parts.act(k))
        self.head = nn.Linear(2 * k.width, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.lift(torch.cat([x.mT, self.grid.expand(len(x), -1, -1)], 2))
        return self.head(self.project(self.layers(x))).mT


FAMILY = Family(
    "fno",
    "reaction_diffusion",
    NeuralOperator,
    Knobs(2, 12, "fno", "gelu", skip=True),
    common={
        "width": [8, 12],
        "style": ["fno", "fno", "ffno"],
        "act": ["gelu", "gelu", "relu", "silu"],
        "skip": True,
    },
    usual=[
        {"depth": [1, 2, 3, 4], "start": knobs.SOUND, "quirk": knobs.HEADS},
        {"depth": [1, 2], "start": knobs.SOUND, "norm": ["none", "ln"]},
    ],
    bold=[
        {"depth": [2, 3], "skip": False, "norm": ["none", "ln"], "start": knobs.SOUND},
        {"depth": [3, 5], "act": knobs.ANY_ACT, "start": ["default", *knobs.SMALL]},
        {"depth": [2, 3], "act": knobs.ANY_ACT, "start": knobs.LARGE},
    ],
    harsh=[
        {"depth": [5, 7], "skip": False, "start": ["default", "sd0.02"]},
        {"depth": [3, 4], "start": ["he5", "he10", "sd3"]},
        {"depth": [5, 6], "style": "fno", "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="held_out",
)
