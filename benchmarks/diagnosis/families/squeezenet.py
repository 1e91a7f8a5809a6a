"""Cheap convolutions: SqueezeNet's fire modules, or GhostNet's depthwise copies of features."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


def conv(k: Knobs, a: int, b: int, size: int, groups: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(a, b, size, padding=size // 2, groups=groups, bias=k.norm == "none")
    return parts.chain(layer, parts.norm(k, b, 2), parts.act(k))


class Fire(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, narrow = k.skip, k.width // 4
        self.squeeze = conv(k, k.width, narrow, 1)
        self.point, self.patch = (conv(k, narrow, k.width // 2, size) for size in (1, 3))

    def forward(self, x: Tensor) -> Tensor:
        squeezed = self.squeeze(x)
        out = torch.cat([self.point(squeezed), self.patch(squeezed)], 1)
        return x + out if self.skip else out


class Ghost(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, half = k.skip, k.width // 2
        self.primary, self.cheap = conv(k, k.width, half, 1), conv(k, half, half, 3, half)

    def forward(self, x: Tensor) -> Tensor:
        primary = self.primary(x)
        out = torch.cat([primary, self.cheap(primary)], 1)
        return x + out if self.skip else out


class SqueezeNet(nn.Module):
    """The head is a convolution, and the pooling comes after it."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        block = Fire if k.style == "fire" else Ghost
        self.stem = parts.chain(
            nn.Conv2d(1, k.width, 5, 2, 1), parts.norm(k, k.width, 2), parts.act(k)
        )
        self.blocks = parts.stack((block(k) for _ in range(k.depth)), k, k.width, 2)
        self.drop, self.head = parts.dropout(k), nn.Conv2d(k.width, 10, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.drop(self.blocks(self.stem(x)))).mean((2, 3))


FAMILY = Family(
    "squeezenet",
    "few_small_images",
    SqueezeNet,
    Knobs(1, 32, "fire", start="he"),
    common={
        "width": [24, 32],
        "style": ["fire", "fire", "ghost"],
        "act": ["relu", "relu", "relu", "hardswish"],
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [1, 2, 3],
            "style": "fire",
            "start": ["he", "xavier", "default"],
            "skip": [True, False],
            "dropout": [0.0, 0.2],
        },
        {
            "depth": [1, 2],
            "norm": "bn",
            "start": knobs.SOUND,
            "skip": [True, True, False],
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {"depth": [3, 5], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 3], "start": knobs.SMALL, "skip": [True, False]},
        {"depth": [2, 3], "start": knobs.LARGE, "norm": ["none", "bn"], "skip": [True, False]},
    ],
    harsh=[
        {"depth": [6, 8], "style": "fire", "start": ["default", "sd0.02"]},
        {"depth": [3, 5], "start": ["he5", "he10", "sd3"], "skip": [True, False]},
        {"depth": [4, 5], "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="held_out",
)
