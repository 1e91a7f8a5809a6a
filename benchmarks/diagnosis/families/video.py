"""Convolutions over space and time that classify a clip: C3D, R3D, or R(2+1)D's factored ones."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

DIRECTIONS = 4


def norm(k: Knobs) -> nn.Module:
    return nn.BatchNorm3d(k.width) if k.norm == "bn" else parts.norm(k, k.width, 3)


def conv(k: Knobs) -> nn.Sequential:
    bias = k.norm == "none"
    if k.style != "r2plus1d":
        return parts.chain(nn.Conv3d(k.width, k.width, 3, padding=1, bias=bias), norm(k))
    space = nn.Conv3d(k.width, k.width, (1, 3, 3), padding=(0, 1, 1), bias=bias)
    time = nn.Conv3d(k.width, k.width, (3, 1, 1), padding=(1, 0, 0), bias=bias)
    return parts.chain(space, norm(k), parts.act(k), time, norm(k))


class ResidualBlock(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.act = k.skip, parts.act(k)
        self.first, self.second = conv(k), conv(k)

    def branch_ends(self) -> list[nn.Module]:
        return [self.second[-1]]

    def forward(self, x: Tensor) -> Tensor:
        out = self.second(self.act(self.first(x)))
        return self.act(x + out if self.skip else out)


class ClipNet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        first = nn.Conv3d(1, k.width, 3, padding=1, bias=k.norm == "none")
        self.stem = parts.chain(first, norm(k), parts.act(k), nn.MaxPool3d(2))
        if k.style == "c3d":
            blocks = (nn.Sequential(*conv(k), parts.act(k)) for _ in range(k.depth))
        else:
            blocks = (ResidualBlock(k) for _ in range(k.depth))
        self.blocks = nn.Sequential(*blocks)
        self.pool = parts.chain(
            nn.AdaptiveAvgPool3d(1), nn.Flatten(), parts.neck(k, k.width), parts.dropout(k)
        )
        self.head = nn.Linear(k.width, DIRECTIONS)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.pool(self.blocks(self.stem(x))))


FAMILY = Family(
    "video",
    "moving_spots",
    ClipNet,
    Knobs(1, 12, "r3d", norm="bn", skip=True),
    common={
        "width": [8, 12],
        "style": ["r3d", "r2plus1d"],
        "act": ["relu", "relu", "relu", "leaky", "silu"],
        "scale": ["std", "std", "unit"],
        "skip": True,
    },
    usual=[
        {
            "depth": [1, 2, 3],
            "style": "c3d",
            "norm": ["none", "bn"],
            "start": knobs.SOUND,
            "skip": False,
            "dropout": [0.0, 0.0, 0.2],
        },
        {
            "depth": [1, 1, 2],
            "norm": ["bn", "bn", "gn"],
            "start": ["default", "he", "he", "xavier"],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [2, 3], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [1, 2], "start": knobs.SMALL, "norm": ["none", "bn"], "skip": [True, False]},
        {"depth": [1, 2], "start": knobs.LARGE, "norm": ["none", "bn"]},
    ],
    harsh=[
        {
            "depth": [7, 10],
            "width": 8,
            "style": "c3d",
            "skip": False,
            "start": ["default", "sd0.01"],
        },
        {"depth": [2, 3], "start": ["he3", "he5", "sd1"]},
        {"depth": [2, 3], "act": "sigmoid", "start": knobs.SOUND, "skip": [True, False]},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
