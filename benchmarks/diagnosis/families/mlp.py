"""Plain multilayer perceptrons on images."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class MLP(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Flatten()]
        for index in range(k.depth):
            layers += [nn.Linear(k.width if index else 196, k.width), parts.norm(k, k.width)]
            layers += [parts.act(k), parts.dropout(k)]
            if index == k.depth // 2:
                layers.append(parts.neck(k, k.width))
        self.features = parts.chain(*layers)
        self.head = nn.Linear(k.width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


FAMILY = Family(
    "mlp",
    "images",
    MLP,
    Knobs(2, 96, start="he"),
    common={"width": [32, 48, 64, 96], "act": knobs.RECTIFIERS, "scale": ["std", "std", "unit"]},
    usual=[
        {
            "depth": [1, 2, 3, 4],
            "width": [64, 128, 256],
            "act": knobs.ANY_ACT[:-1],
            "start": [*knobs.SOUND, "sd0.02"],
            "dropout": [0.0, 0.2, 0.5],
            "quirk": knobs.HEADS,
        },
        {
            "depth": [3, 5, 8, 12],
            "start": knobs.SOUND,
            "norm": ["bn", "ln", "rms"],
            "quirk": knobs.HEADS,
        },
        {"depth": [6, 10, 16], "start": "he"},
        {"depth": [8, 16, 32], "act": ["tanh", "selu"], "start": ["orth", "lecun"]},
    ],
    bold=[
        {"depth": [10, 14, 20, 30, 50], "act": knobs.ANY_ACT, "start": ["default", "xavier"]},
        {"depth": [6, 10, 16, 24, 40], "act": knobs.ANY_ACT, "start": knobs.SMALL + knobs.LARGE},
        {"depth": [20, 32, 48, 64], "start": knobs.SOUND, "norm": ["bn", "bn", "ln"]},
        {"depth": [40, 64, 100], "act": ["relu", "tanh"], "start": ["he", "orth1.4"]},
    ],
    harsh=[
        {"depth": [16, 20, 30], "act": knobs.ANY_ACT},
        {"depth": [10, 16, 24], "act": "sigmoid", "start": knobs.SOUND},
        {"depth": [12, 20, 32], "act": ["tanh", "gelu", "relu"], "start": ["he3", "he5", "sd1"]},
        {"depth": [32, 48], "start": ["default", "xavier", "sd0.02"], "norm": "ln"},
    ],
    more="uhuhuhubuhuhuhu",
    mistakes=knobs.MISTAKES,
)
