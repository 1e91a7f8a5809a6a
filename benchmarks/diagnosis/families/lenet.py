"""Convolutions and pooling under a dense head, as in LeNet and AlexNet."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class LeNet(nn.Module):
    """`depth` and `width` are those of the dense part."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()

        def unit(a: int, b: int, size: int, stride: int = 1, padding: int = 0) -> nn.Module:
            conv = nn.Conv2d(a, b, size, stride, padding)
            return parts.chain(conv, parts.norm(k, b, 2), parts.act(k))

        if k.style == "lenet":
            layers = [unit(1, 6, 3), nn.AvgPool2d(2), unit(6, 16, 3), nn.AvgPool2d(2)]
        else:
            layers = [unit(1, 8, 4, 2), nn.MaxPool2d(2), unit(8, 16, 3, 1, 1), unit(16, 16, 2)]
        self.features = nn.Sequential(*layers, nn.Flatten())
        dense = (
            parts.chain(parts.dropout(k), nn.Linear(k.width if i else 64, k.width), parts.act(k))
            for i in range(k.depth)
        )
        self.classifier = parts.stack(dense, k, k.width)
        self.head = nn.Linear(k.width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.classifier(self.features(x)))


FAMILY = Family(
    "lenet",
    "few_images",
    LeNet,
    Knobs(1, 64, "lenet"),
    common={
        "width": [64, 84, 120],
        "style": ["lenet", "alexnet"],
        "act": knobs.RECTIFIERS,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {"depth": [1, 2, 2], "act": ["relu", "relu", "tanh", "elu"], "start": knobs.SOUND},
        {"depth": [1, 2], "start": knobs.SOUND, "dropout": [0.0, 0.2], "quirk": knobs.HEADS},
        {"depth": [1, 2, 3], "start": [*knobs.SOUND, "sd0.02"], "norm": "bn"},
    ],
    bold=[
        {"depth": [5, 8, 12], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 4, 6], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {"depth": [2, 4, 6], "act": knobs.ANY_ACT, "start": knobs.LARGE},
        {"depth": [2, 4], "start": knobs.SOUND, "dropout": [0.5, 0.7]},
    ],
    harsh=[
        {"depth": [14, 20], "start": ["default", "sd0.01"]},
        {"depth": [4, 6, 9], "act": "sigmoid", "start": ["default", "xavier", "sd0.01"]},
        {"depth": [5, 8], "act": ["tanh", "relu"], "start": knobs.HUGE},
        {"depth": [3, 5], "start": knobs.SOUND, "dropout": [0.8, 0.9]},
    ],
    more="uhuhuhuhuhuhuhu",
    mistakes=knobs.MISTAKES,
)
