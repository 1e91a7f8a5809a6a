"""Densely connected convolutions: two blocks of `depth` layers, and a transition."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

GROWTH = 8


def unit(k: Knobs, a: int, b: int, size: int) -> nn.Sequential:
    conv = nn.Conv2d(a, b, size, padding=size // 2, bias=k.norm == "none")
    return parts.chain(parts.norm(k, a, 2), parts.act(k), conv)


class DenseBlock(nn.Module):
    """Without `skip`, each layer sees the last one's features alone."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.channels = k.skip, k.width
        self.layers = nn.ModuleList()
        for _ in range(k.depth):
            if k.style == "bottleneck":
                units = [unit(k, self.channels, 16, 1), unit(k, 16, GROWTH, 3)]
            else:
                units = [unit(k, self.channels, GROWTH, 3)]
            self.layers.append(parts.chain(*units, parts.dropout(k)))
            self.channels = GROWTH + (self.channels if k.skip else 0)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = torch.cat([x, layer(x)], 1) if self.skip else layer(x)
        return x


class DenseNet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, k.width, 3, 2)
        self.first = DenseBlock(k)
        self.transition = parts.chain(
            unit(k, self.first.channels, k.width, 1), nn.AvgPool2d(2, 1), parts.neck(k, k.width, 2)
        )
        self.second = DenseBlock(k)
        self.last = parts.chain(parts.norm(k, self.second.channels, 2), parts.act(k))
        self.head = nn.Linear(self.second.channels, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.second(self.transition(self.first(self.stem(x))))
        return self.head(self.last(x).mean((2, 3)))


FAMILY = Family(
    "densenet",
    "small_images",
    DenseNet,
    Knobs(2, 16, "basic", norm="bn", skip=True),
    common={
        "width": 16,
        "style": ["basic", "basic", "bottleneck"],
        "act": knobs.RECTIFIERS,
        "skip": True,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [2, 3, 4, 6],
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": ["bn", "bn", "gn"],
            "quirk": knobs.HEADS,
        },
        {"depth": [2, 3, 4], "start": knobs.SOUND, "norm": ["bn", "none"], "dropout": [0.0, 0.1]},
    ],
    bold=[
        {"depth": [3, 5, 7], "start": knobs.LARGE + knobs.HUGE},
        {
            "depth": [3, 5],
            "act": knobs.ANY_ACT,
            "start": knobs.SMALL + knobs.HUGE,
            "norm": ["none", "bn"],
        },
        {"depth": [4, 6, 10], "start": ["default", "xavier", *knobs.SMALL], "skip": False},
        {"depth": [6, 10], "start": knobs.SOUND + knobs.HUGE, "norm": ["bn", "gn"], "skip": False},
    ],
    harsh=[
        {"depth": [8, 12], "start": ["he5", "he10", "sd1"]},
        {"depth": [7, 10, 14], "start": ["default", "sd0.02"], "skip": False},
        {
            "depth": [20, 28],
            "style": "basic",
            "start": ["default", "he"],
            "norm": ["bn", "gn"],
            "skip": False,
        },
    ],
    more="huhuhuhuhuhuhuh",
    mistakes=knobs.MISTAKES,
)
