"""Kolmogorov-Arnold networks on a table, with B-splines, radial bumps or Chebyshev polynomials."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

COLUMNS, BASES, ORDER = 12, 6, 3


def splines(x: Tensor) -> Tensor:
    """Cubic B-splines on an even grid over [-2, 2], by the recursion of Cox and de Boor."""
    step = 4 / (BASES - ORDER)
    offset = (x[..., None] + 2) / step - torch.arange(-ORDER, BASES)
    bases = ((offset >= 0) & (offset < 1)).to(x.dtype)
    for order in range(1, ORDER + 1):
        rise = offset[..., :-order]
        bases = (rise * bases[..., :-1] + (order + 1 - rise) * bases[..., 1:]) / order
    return bases


def bumps(x: Tensor) -> Tensor:
    return torch.exp(-((x[..., None] - torch.linspace(-2, 2, BASES)) * (BASES - 1) / 4).square())


def chebyshev(x: Tensor) -> Tensor:
    x = torch.tanh(x)
    terms = [torch.ones_like(x), x]
    for _ in range(BASES - 2):
        terms.append(2 * x * terms[-1] - terms[-2])
    return torch.stack(terms, -1)


EXPANSIONS = {"spline": splines, "radial": bumps, "chebyshev": chebyshev}


class KANLayer(nn.Module):
    """A learnt curve on every edge. ChebyKAN has no plain path beside the curves."""

    def __init__(self, k: Knobs, inputs: int, outputs: int) -> None:
        super().__init__()
        self.expand, self.norm = EXPANSIONS[k.style], parts.norm(k, inputs)
        plain = k.style != "chebyshev"
        self.base = nn.Sequential(parts.act(k), nn.Linear(inputs, outputs)) if plain else None
        self.curves = nn.Linear(BASES * inputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        out = self.curves(self.expand(self.norm(x)).flatten(1))
        return out if self.base is None else out + self.base(x)


class KAN(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        layers = (KANLayer(k, k.width if i else COLUMNS, k.width) for i in range(k.depth))
        self.layers, self.head = parts.stack(layers, k, k.width), nn.Linear(k.width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(x))


FAMILY = Family(
    "kan",
    "table_regression",
    KAN,
    Knobs(2, 16, "radial", "silu"),
    common={
        "width": [12, 16, 24],
        "style": ["spline", "radial", "radial", "chebyshev"],
        "act": "silu",
    },
    usual=[
        {"depth": [2, 3], "style": ["spline", "radial"], "start": ["default", "default", "sd0.1"]},
        {
            "depth": [2, 3],
            "norm": ["none", "ln", "bn"],
            "start": ["default", "default", "xavier", "sd0.02"],
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {"depth": [4, 5], "width": 12, "start": knobs.SOUND, "norm": ["none", "ln"]},
        {"depth": [3, 4], "width": 12, "start": knobs.SMALL},
        {"depth": [2, 3], "start": knobs.LARGE, "norm": ["none", "ln"]},
    ],
    harsh=[
        {
            "depth": [7, 9],
            "width": 12,
            "style": ["radial", "chebyshev"],
            "start": ["default", "sd0.02"],
        },
        {"depth": [3, 4], "width": 12, "start": ["he3", "he5", "sd1"]},
        {"depth": [3, 4], "style": "chebyshev", "start": knobs.SOUND, "norm": ["none", "ln"]},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
