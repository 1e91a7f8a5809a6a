"""One perceptron for every point, a pooling, and a second perceptron: PointNet and Deep Sets."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

POOLS = {"max": torch.amax, "mean": torch.mean, "sum": torch.sum}


class PointNet(nn.Module):
    """The style names the pooling. `depth` counts the layers before it; half as many follow."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.pool = POOLS[k.style]
        shared = (
            parts.chain(
                nn.Conv1d(k.width if i else 2, k.width, 1), parts.norm(k, k.width, 1), parts.act(k)
            )
            for i in range(k.depth)
        )
        self.points = nn.Sequential(*shared)
        dense = (
            parts.chain(nn.Linear(k.width, k.width), parts.act(k)) for _ in range(k.depth // 2)
        )
        self.cloud = parts.stack(dense, k, k.width)
        self.drop, self.head = parts.dropout(k), nn.Linear(k.width, 4)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.drop(self.cloud(self.pool(self.points(x.transpose(1, 2)), 2))))


FAMILY = Family(
    "pointnet",
    "point_sets",
    PointNet,
    Knobs(2, 32, "mean"),
    common={"width": [32, 48], "style": ["max", "max", "mean", "sum"], "act": knobs.RECTIFIERS},
    usual=[
        {"depth": [2, 3, 4], "start": knobs.SOUND, "quirk": knobs.HEADS},
        {"depth": [2, 3], "style": "max", "norm": "bn", "dropout": [0.0, 0.1]},
        {"depth": [2, 3, 4], "act": ["relu", "elu", "tanh"], "start": knobs.SOUND},
    ],
    bold=[
        {"depth": [6, 8, 10], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [3, 5, 7], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {"depth": [3, 5, 7], "act": knobs.ANY_ACT, "start": knobs.LARGE},
        {"depth": [3, 6], "norm": ["bn", "gn"], "start": ["sd0.001", *knobs.HUGE]},
    ],
    harsh=[
        {"depth": [12, 14], "start": ["default", "sd0.02"]},
        {"depth": [5, 8], "act": "sigmoid", "start": knobs.SOUND},
        {"depth": [4, 6], "style": "sum", "start": ["he2", "he3", "sd1"]},
        {"depth": [2, 4], "start": knobs.SOUND, "scale": "raw"},
    ],
    more="huhuhhuhuhhuhuh",
    mistakes=knobs.MISTAKES,
)
