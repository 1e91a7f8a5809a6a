"""Neural additive models on a mixed table: a network for each number, and terms for the rest."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

NUMBERS, CATEGORIES, VALUES, CLASSES = 4, 3, 6, 3


class ExU(nn.Module):
    """The paper's steep first layer, with the weight in an exponent and a capped ReLU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width).normal_(4, 0.5))
        self.bias = nn.Parameter(torch.empty(width).normal_(0, 0.5))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.bias) * self.weight.exp()).clamp(0, 1)


def feature_net(k: Knobs) -> nn.Sequential:
    first = ExU(k.width) if k.style == "exu" else parts.chain(nn.Linear(1, k.width), parts.act(k))
    rest = (
        parts.chain(nn.Linear(k.width, k.width), parts.norm(k, k.width), parts.act(k))
        for _ in range(k.depth - 1)
    )
    return parts.stack([first, *rest], k, k.width)


class AdditiveModel(nn.Module):
    """In the `basis` style the numbers share one network, as in a neural basis model."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        count = 1 if k.style == "basis" else NUMBERS
        self.nets = nn.ModuleList(feature_net(k) for _ in range(count))
        self.drop = parts.dropout(k)
        self.head = nn.Linear(NUMBERS * k.width + CATEGORIES * VALUES, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        columns = x[:, :NUMBERS].chunk(len(self.nets), 1)
        shapes = [
            net(column.reshape(-1, 1)).reshape(len(x), -1)
            for net, column in zip(self.nets, columns, strict=True)
        ]
        codes = F.one_hot(x[:, NUMBERS:].long(), VALUES).flatten(1).to(x.dtype)
        return self.head(torch.cat([self.drop(torch.cat(shapes, 1)), codes], 1))


FAMILY = Family(
    "nam",
    "mixed_table",
    AdditiveModel,
    Knobs(2, 16, "separate"),
    common={"width": [16, 32], "style": ["separate", "basis"], "act": knobs.RECTIFIERS},
    usual=[
        {
            "depth": [1, 2],
            "style": ["separate", "separate", "exu"],
            "start": knobs.SOUND,
            "dropout": [0.0, 0.1],
        },
        {
            "depth": [2, 3],
            "style": "basis",
            "norm": ["bn", "ln", "none"],
            "start": knobs.SOUND,
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {"depth": 3, "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 3], "start": knobs.SMALL},
        {"depth": [2, 3], "start": knobs.LARGE},
    ],
    harsh=[
        {
            "depth": [10, 14],
            "style": "basis",
            "act": ["relu", "sigmoid"],
            "start": ["default", "sd0.02"],
        },
        {"depth": 3, "start": knobs.HUGE},
        {"depth": [5, 7], "style": "basis", "start": knobs.HUGE},
    ],
    # The categories' codes survive only the change to raw units.
    mistakes=[*knobs.WEIGHT_MISTAKES, {"scale": "raw"}],
    more="huhuhhuhuhuuhuh" + 10 * "h",
    split="reserve",
)
