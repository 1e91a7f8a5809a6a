"""Plain convolutional networks in the manner of VGG."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class ConvNet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()

        def unit(channels: int, stride: int = 1) -> nn.Module:
            conv = nn.Conv2d(channels, k.width, 3, stride, 1, bias=k.norm != "bn")
            return parts.chain(conv, parts.norm(k, k.width, 2), parts.act(k))

        self.stem = nn.Sequential(unit(1), nn.MaxPool2d(2)) if k.style == "pool" else unit(1, 2)
        self.body = parts.stack((unit(k.width) for _ in range(k.depth - 1)), k, k.width, 2)
        self.drop = parts.dropout(k)
        self.head = nn.Linear(k.width * (9 if k.style == "pool" else 16), 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.drop(self.body(self.stem(x)).flatten(1)))


FAMILY = Family(
    "conv",
    "small_images",
    ConvNet,
    Knobs(2, 16, "stride", start="he"),
    common={
        "width": [12, 16],
        "style": ["pool", "stride"],
        "act": knobs.RECTIFIERS,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [2, 3, 4, 5],
            "width": [16, 24],
            "act": knobs.ANY_ACT[:-1],
            "start": knobs.SOUND,
            "dropout": [0.0, 0.25],
            "quirk": knobs.HEADS,
        },
        {
            "depth": [3, 5, 8, 12],
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": ["bn", "bn", "gn"],
            "quirk": knobs.HEADS,
        },
        {"depth": [6, 8, 12], "start": "he"},
    ],
    bold=[
        {"depth": [12, 16, 20, 28], "act": knobs.ANY_ACT, "start": ["default", "xavier"]},
        {"depth": [8, 12, 16, 20], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {"depth": [8, 12, 16, 20], "act": knobs.ANY_ACT, "start": knobs.LARGE},
        {"depth": [24, 36], "start": knobs.SOUND, "norm": ["bn", "gn"]},
    ],
    harsh=[
        {"depth": [18, 24, 30], "start": ["default", "he0.3", "sd0.02"]},
        {"depth": [8, 12, 16], "act": "sigmoid", "start": knobs.SOUND},
        {"depth": [12, 18, 24], "act": ["tanh", "gelu", "relu"], "start": ["he5", "sd1"]},
        {"depth": [40, 56], "start": ["default", "he"], "norm": ["bn", "gn"]},
        {"depth": [4, 8], "start": knobs.SOUND, "quirk": ["bias-1", "bias-3"]},
    ],
    more="huhhuhhuhhuhhuh",
    mistakes=knobs.MISTAKES,
)
