"""Depthwise convolutions: separable as in MobileNet, or in inverted bottlenecks."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


def unit(k: Knobs, a: int, b: int, depthwise: bool = False, linear: bool = False) -> nn.Module:
    size, groups = (3, a) if depthwise else (1, 1)
    conv = nn.Conv2d(a, b, size, padding=size // 2, groups=groups, bias=k.norm == "none")
    return parts.chain(conv, parts.norm(k, b, 2), nn.Identity() if linear else parts.act(k))


class Block(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, narrow, wide = k.skip, k.width, 2 * k.width
        if k.style == "separable":
            units = [unit(k, narrow, narrow, depthwise=True), unit(k, narrow, narrow)]
        else:
            units = [unit(k, narrow, wide), unit(k, wide, wide, depthwise=True)]
            units.append(unit(k, wide, narrow, linear=True))
        self.conv = nn.Sequential(*units)
        self.scale = parts.branch_scale(k, k.width, 2)

    def branch_ends(self) -> list[nn.Module]:
        return [self.conv[-1][-1]]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.scale(self.conv(x)) if self.skip else self.conv(x)


class Mobile(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.stem = parts.chain(
            nn.Conv2d(1, k.width, 3, 2), parts.norm(k, k.width, 2), parts.act(k)
        )
        self.blocks = parts.stack((Block(k) for _ in range(k.depth)), k, k.width, 2)
        self.widen = unit(k, k.width, 32)
        self.drop = parts.dropout(k)
        self.head = nn.Linear(32, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.adaptive_avg_pool2d(self.widen(self.blocks(self.stem(x))), 1)
        return self.head(self.drop(torch.flatten(x, 1)))


FAMILY = Family(
    "mobile",
    "small_images",
    Mobile,
    Knobs(2, 16, "inverted", "relu6", norm="bn", skip=True),
    common={
        "width": 16,
        "style": "inverted",
        "act": ["relu6", "relu", "silu", "hardswish"],
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [2, 3, 4, 6],
            "start": knobs.SOUND,
            "norm": ["bn", "bn", "gn"],
            "skip": True,
            "dropout": [0.0, 0.2],
            "quirk": knobs.BRANCHES,
        },
        {
            "depth": [2, 3, 4, 6],
            "width": [16, 32],
            "style": "separable",
            "start": knobs.SOUND,
            "norm": "bn",
        },
    ],
    bold=[
        {
            "depth": [3, 5, 8],
            "style": ["separable", "inverted"],
            "start": ["default", "xavier", "sd0.02"],
        },
        {"depth": [3, 6], "style": ["separable", "inverted"], "start": knobs.SMALL + knobs.LARGE},
        {"depth": [4, 8], "start": ["he", *knobs.LARGE], "skip": True},
        {
            "depth": [8, 12],
            "style": "separable",
            "start": knobs.SOUND + knobs.HUGE,
            "norm": ["bn", "gn"],
        },
    ],
    harsh=[
        {"depth": [6, 9, 12], "style": ["separable", "inverted"], "start": ["default", "xavier"]},
        {
            "depth": [6, 10],
            "act": ["relu", "silu"],
            "start": ["he2", "he3", "sd1"],
            "skip": [True, False],
        },
        {"depth": [20, 28], "style": "separable", "start": ["default", "he"], "norm": ["bn", "gn"]},
    ],
    more="huhuhhuhuhhuhuh",
    mistakes=[*knobs.MISTAKES, {"norm": "none"}],
)
