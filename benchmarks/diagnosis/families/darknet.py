"""YOLO's backbones, regressing one box: Darknet's bottlenecks, or the partial stages C3 and C2f."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


def conv(k: Knobs, a: int, b: int, size: int = 1, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(a, b, size, stride, size // 2, bias=k.norm == "none")
    return parts.chain(layer, parts.norm(k, b, 2), parts.act(k))


class Bottleneck(nn.Module):
    def __init__(self, k: Knobs, width: int, hidden: int) -> None:
        super().__init__()
        self.skip = k.skip
        self.first = conv(k, width, hidden, 3 if k.style == "c2f" else 1)
        self.second = conv(k, hidden, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        out = self.second(self.first(x))
        return x + out if self.skip else out


class PartialStage(nn.Module):
    """Half of the channels go round the bottlenecks. C2f keeps every bottleneck's output too."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.keeps_all, half = k.style == "c2f", k.width // 2
        self.split = conv(k, k.width, k.width)
        self.blocks = nn.ModuleList(Bottleneck(k, half, half) for _ in range(k.depth))
        self.fuse = conv(k, (2 + k.depth) * half if self.keeps_all else k.width, k.width)

    def forward(self, x: Tensor) -> Tensor:
        maps = list(self.split(x).chunk(2, 1))
        for block in self.blocks:
            maps.append(block(maps[-1]))
        return self.fuse(torch.cat(maps if self.keeps_all else [maps[0], maps[-1]], 1))


class Darknet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        half = k.width // 2
        self.stem = nn.Sequential(conv(k, 1, half, 3, 2), conv(k, half, k.width, 3, 2))
        self.neck = parts.neck(k, k.width, 2)
        if k.style == "darknet":
            self.stage = nn.Sequential(*(Bottleneck(k, k.width, half) for _ in range(k.depth)))
        else:
            self.stage = PartialStage(k)
        self.head = nn.Linear(9 * k.width, 4)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.stage(self.neck(self.stem(x))).flatten(1))


FAMILY = Family(
    "darknet",
    "boxes",
    Darknet,
    Knobs(1, 16, "c3", "silu", norm="bn", skip=True),
    common={
        "width": [12, 16],
        "style": ["darknet", "c3", "c2f"],
        "act": ["silu", "silu", "leaky"],
        "scale": ["std", "std", "unit"],
        "skip": True,
    },
    usual=[
        {"depth": [1, 2], "norm": "bn", "start": knobs.SOUND, "quirk": knobs.HEADS},
        {
            "depth": [1, 2],
            "norm": ["bn", "gn", "none"],
            "start": [*knobs.SOUND, "sd0.02"],
            "skip": [True, True, False],
        },
    ],
    bold=[
        {"depth": [3, 4], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [2, 3], "start": knobs.SMALL, "skip": [True, False]},
        {"depth": [2, 3], "start": knobs.LARGE, "norm": ["none", "bn"]},
    ],
    harsh=[
        {"depth": [5, 7], "style": "darknet", "skip": False, "start": ["default", "sd0.02"]},
        {"depth": [2, 4], "start": ["he3", "he5", "sd1"]},
        {"depth": [3, 4], "act": "sigmoid", "start": knobs.SOUND, "skip": [True, False]},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
