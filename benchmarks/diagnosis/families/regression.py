"""Regressors for a table, with functional activations and one output."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class Regressor(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.act, self.dropout = parts.FUNCTIONS[k.act], k.dropout
        sizes = [12, *[k.width] * k.depth]
        if k.quirk == "one_unit":
            sizes[1 + k.depth // 2] = 1
        self.input_norm = nn.BatchNorm1d(12) if k.style == "inputbn" else nn.Identity()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))
        self.norms = nn.ModuleList(parts.norm(k, size) for size in sizes[1:])
        self.head = nn.Linear(sizes[-1], 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.input_norm(x)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = F.dropout(norm(self.act(layer(x))), self.dropout, self.training)
        return self.head(x)


FAMILY = Family(
    "regression",
    "table_regression",
    Regressor,
    Knobs(2, 64),
    common={"width": [32, 64, 96], "act": knobs.RECTIFIERS},
    usual=[
        {
            "depth": [1, 2, 3, 4, 6],
            "act": [*knobs.ANY_ACT[:-1], "softplus"],
            "start": [*knobs.SOUND, "sd0.02"],
            "dropout": [0.0, 0.0, 0.1],
            "quirk": knobs.HEADS,
        },
        {"depth": [2, 3, 5, 8], "start": knobs.SOUND, "norm": ["bn", "ln"]},
        {"depth": [2, 3, 4], "style": "inputbn", "start": knobs.SOUND, "scale": ["raw", "std"]},
        {"depth": [6, 10, 16], "act": "selu", "start": "lecun"},
    ],
    bold=[
        {"depth": [12, 18, 26, 40], "act": knobs.ANY_ACT, "start": ["default", "xavier"]},
        {"depth": [5, 8, 12, 20], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {"depth": [4, 6, 10, 16], "act": knobs.ANY_ACT, "start": knobs.LARGE},
        {"depth": [16, 28, 44], "start": knobs.SOUND, "norm": ["bn", "ln", "none"]},
    ],
    harsh=[
        {"depth": [18, 24], "act": knobs.ANY_ACT},
        {"depth": [2, 3, 5], "start": knobs.SOUND, "scale": "raw"},
        {"depth": [6, 10], "act": ["tanh", "gelu", "relu"], "start": ["he2", "he3"]},
        {"depth": [32, 48], "start": knobs.SOUND, "norm": ["bn", "ln"]},
    ],
    more="hubhuhumhubhuhu",
    mistakes=[*knobs.MISTAKES, {"scale": "raw"}],
)
