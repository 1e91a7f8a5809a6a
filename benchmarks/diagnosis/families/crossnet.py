"""Deep and cross networks that regress on a table, with the two parts side by side or stacked."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

COLUMNS = 12


class CrossLayer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip = k.skip
        self.linear, self.norm = nn.Linear(k.width, k.width), parts.norm(k, k.width)

    def branch_ends(self) -> list[nn.Module]:
        return [self.linear]

    def forward(self, first: Tensor, x: Tensor) -> Tensor:
        crossed = first * self.linear(x)
        return self.norm(crossed + x if self.skip else crossed)


class CrossNet(nn.Module):
    """`depth` counts the layers of each part."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.stacked = k.style == "stacked"
        self.embed = parts.chain(nn.Linear(COLUMNS, k.width), parts.neck(k, k.width))
        self.cross = nn.ModuleList(CrossLayer(k) for _ in range(k.depth))
        self.deep = nn.Sequential()
        for _ in range(k.depth):
            linear = nn.Linear(k.width, k.width)
            self.deep += parts.chain(linear, parts.norm(k, k.width), parts.act(k), parts.dropout(k))
        self.head = nn.Linear(k.width if self.stacked else 2 * k.width, 1)

    def forward(self, x: Tensor) -> Tensor:
        first = x = self.embed(x)
        for layer in self.cross:
            x = layer(first, x)
        return self.head(self.deep(x) if self.stacked else torch.cat([x, self.deep(first)], 1))


FAMILY = Family(
    "crossnet",
    "table_regression",
    CrossNet,
    Knobs(2, 32, "parallel", skip=True),
    common={
        "width": [24, 32, 48],
        "style": ["parallel", "stacked"],
        "act": knobs.RECTIFIERS,
        "skip": True,
    },
    usual=[
        {
            "depth": [1, 2, 3, 4],
            "start": ["default", "default", "xavier", "sd0.02"],
            "dropout": [0.0, 0.0, 0.1],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
        {"depth": [2, 3, 4], "start": knobs.SOUND, "norm": ["bn", "ln"]},
    ],
    bold=[
        {"depth": [3, 5, 8], "start": ["he", "lecun", *knobs.LARGE]},
        {
            "depth": [6, 10, 14],
            "style": "stacked",
            "act": knobs.ANY_ACT,
            "start": ["default", *knobs.SMALL],
        },
        {"depth": [4, 6, 10], "start": knobs.SOUND, "skip": False, "norm": ["none", "ln"]},
        {"depth": [4, 8], "start": knobs.LARGE + knobs.HUGE, "norm": ["bn", "ln"]},
    ],
    harsh=[
        {"depth": [5, 6, 8], "start": ["he", "he1.5", "he2"]},
        {
            "depth": [16, 22],
            "style": "stacked",
            "act": knobs.ANY_ACT,
            "start": ["default", "sd0.02"],
        },
        {"depth": [2, 3, 4], "start": knobs.SOUND, "scale": "raw"},
        {"depth": [8, 12], "style": "stacked", "start": ["default", "xavier"], "skip": False},
        {"depth": [16, 24], "style": "stacked", "start": ["he", "sd1"], "norm": "bn"},
    ],
    more="huhhuhhuhhuhhuh",
    mistakes=knobs.MISTAKES,
)
