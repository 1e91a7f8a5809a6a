"""Segmentation with a pyramid over a backbone: DeepLabv3's dilations, or PSPNet's pooled grids."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

CLASSES = 3


def conv(k: Knobs, a: int, b: int, size: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(a, b, size, stride, dilation * (size // 2), dilation, bias=k.norm == "none")
    return parts.chain(layer, parts.norm(k, b, 2), parts.act(k))


def resize(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[2:], mode="bilinear")


class Layer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.conv = k.skip, conv(k, k.width, k.width, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x) if self.skip else self.conv(x)


class Pyramid(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        half = k.width // 2
        if k.style == "aspp":
            local, grids = [conv(k, k.width, half, 1), conv(k, k.width, half, 3, dilation=2)], [1]
        else:
            local, grids = [nn.Identity()], [1, 2]
        self.local = nn.ModuleList(local)
        self.pooled = nn.ModuleList(
            nn.Sequential(nn.AdaptiveAvgPool2d(grid), conv(k, k.width, half, 1)) for grid in grids
        )
        self.project = conv(k, k.width + len(grids) * half, k.width, 1)

    def forward(self, x: Tensor) -> Tensor:
        maps = [branch(x) for branch in self.local]
        maps += [resize(branch(x), x) for branch in self.pooled]
        return self.project(torch.cat(maps, 1))


class Segmenter(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.stem = conv(k, 3, k.width, 3, stride=2)
        self.backbone = parts.stack((Layer(k) for _ in range(k.depth)), k, k.width, 2)
        self.pyramid, self.drop = Pyramid(k), parts.dropout(k)
        self.head = nn.Conv2d(k.width, CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        features = self.pyramid(self.backbone(self.stem(x)))
        return resize(self.head(self.drop(features)), x).permute(0, 2, 3, 1)


FAMILY = Family(
    "deeplab",
    "segments",
    Segmenter,
    Knobs(1, 16, "aspp", norm="bn", skip=True),
    common={
        "width": [12, 16],
        "style": ["aspp", "aspp", "psp"],
        "act": knobs.RECTIFIERS,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [1, 2, 3],
            "norm": "bn",
            "start": ["he", "he", "default"],
            "skip": True,
            "dropout": [0.0, 0.1],
        },
        {
            "depth": [1, 2],
            "norm": ["bn", "gn", "none"],
            "start": knobs.SOUND,
            "skip": [True, False],
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {"depth": [4, 6], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 4], "start": knobs.SMALL, "skip": [True, False]},
        {"depth": [2, 3], "start": knobs.LARGE, "norm": ["none", "bn"], "skip": [True, False]},
    ],
    harsh=[
        {"depth": [9, 12], "width": 12, "start": ["default", "sd0.02"]},
        {"depth": [3, 5], "start": ["he5", "he10", "sd3"], "skip": [True, False]},
        {"depth": [4, 6], "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
