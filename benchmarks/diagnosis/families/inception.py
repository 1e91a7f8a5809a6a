"""Parallel branches, joined as in GoogLeNet or added back as in Inception-ResNet."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


def unit(k: Knobs, a: int, b: int, size: int) -> nn.Sequential:
    conv = nn.Conv2d(a, b, size, padding=size // 2, bias=k.norm == "none")
    return parts.chain(conv, parts.norm(k, b, 2), parts.act(k))


class Mixed(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        quarter = k.width // 4
        self.point = unit(k, k.width, quarter, 1)
        self.square = unit(k, k.width, 2 * quarter, 1) + unit(k, 2 * quarter, 2 * quarter, 3)
        self.pooled = nn.Sequential(nn.AvgPool2d(3, 1, 1), *unit(k, k.width, quarter, 1))
        self.project = nn.Conv2d(k.width, k.width, 1) if k.skip else None
        self.scale = 0.2 if k.style == "damped" else 1.0
        self.act = parts.act(k) if k.skip else None

    def branch_ends(self) -> list[nn.Module]:
        return [] if self.project is None else [self.project]

    def forward(self, x: Tensor) -> Tensor:
        out = torch.cat([self.point(x), self.square(x), self.pooled(x)], 1)
        return out if self.project is None else self.act(x + self.scale * self.project(out))


class Inception(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.stem = parts.chain(
            nn.Conv2d(1, k.width, 3, 2), parts.norm(k, k.width, 2), parts.act(k)
        )
        self.blocks = parts.stack((Mixed(k) for _ in range(k.depth)), k, k.width, 2)
        self.dropout = parts.dropout(k)
        self.head = nn.Linear(9 * k.width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.dropout(self.blocks(self.stem(x)).flatten(1)))


RESIDUAL = {"skip": True, "style": ["damped", "summed"]}
FAMILY = Family(
    "inception",
    "few_small_images",
    Inception,
    Knobs(1, 16, norm="bn"),
    common={"width": 16, "act": knobs.RECTIFIERS, "scale": ["std", "std", "unit"]},
    usual=[
        {
            "depth": [1, 2, 3],
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": "bn",
            "dropout": [0.0, 0.2],
            "quirk": knobs.HEADS,
        },
        {"depth": [1, 2, 3], "start": ["xavier", "he", "orth"]},
        {
            **RESIDUAL,
            "depth": [2, 3],
            "start": knobs.SOUND,
            "norm": ["bn", "gn", "none"],
            "quirk": ["", "", "zero_branch"],
        },
    ],
    bold=[
        {"depth": [5, 7, 9], "act": knobs.ANY_ACT, "start": ["default", "xavier"]},
        {"depth": [3, 5, 7], "start": knobs.SMALL},
        {"depth": [3, 5], "act": knobs.ANY_ACT, "start": knobs.LARGE + knobs.HUGE},
        {
            **RESIDUAL,
            "depth": [3, 4],
            "start": knobs.LARGE + knobs.HUGE,
            "norm": ["none", "none", "bn"],
        },
    ],
    harsh=[
        {"depth": [12, 16], "act": ["relu", "gelu", "sigmoid"], "start": ["default", "sd0.02"]},
        {"depth": [8, 12], "start": ["he5", "he10", "sd1"]},
        {"depth": [4, 6], "act": ["tanh", "sigmoid"], "start": ["he10", "sd3"]},
        {"depth": [14, 18], "act": "relu", "start": ["he", "sd1"], "norm": ["bn", "gn"]},
    ],
    more="huhhuhhuhhuhhuh",
    mistakes=knobs.MISTAKES,
)
