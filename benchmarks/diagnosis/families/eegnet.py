"""Decoders of EEG that filter in time and then over electrodes: EEGNet, or Shallow/DeepConvNet."""

from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

ELECTRODES, SAMPLES, CLASSES = 6, 32, 4


class LogPower(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x.square(), (1, 8)).clamp(min=1e-6).log()


def temporal(k: Knobs, a: int, b: int, size: int, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(a, b, (1, size), padding=(0, size // 2), groups=groups, bias=k.norm == "none")


def first_stage(k: Knobs) -> nn.Sequential:
    half, compact = k.width // 2, k.style == "eegnet"
    spatial = nn.Conv2d(
        half, k.width, (ELECTRODES, 1), groups=half if compact else 1, bias=k.norm == "none"
    )
    pool = (nn.AvgPool2d if compact else nn.MaxPool2d)((1, 4))
    return parts.chain(
        temporal(k, 1, half, 9),
        parts.norm(k, half, 2) if compact else nn.Identity(),
        spatial,
        parts.norm(k, k.width, 2),
        *([LogPower()] if k.style == "shallow" else [parts.act(k), pool]),
        parts.dropout(k),
    )


def later_stage(k: Knobs) -> nn.Sequential:
    if k.style == "eegnet":
        filters = [temporal(k, k.width, k.width, 5, k.width), temporal(k, k.width, k.width, 1)]
    else:
        filters = [temporal(k, k.width, k.width, 3)]
    return parts.chain(*filters, parts.norm(k, k.width, 2), parts.act(k), parts.dropout(k))


class EEGDecoder(nn.Module):
    """`depth` counts the stages after the spatial filter."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        stages = [first_stage(k), *(later_stage(k) for _ in range(k.depth))]
        self.features = parts.stack(stages, k, k.width, 2)
        self.pool = nn.Identity() if k.style == "shallow" else nn.AvgPool2d((1, 2))
        self.head = nn.Linear(k.width * SAMPLES // 8, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.pool(self.features(x)).flatten(1))


FAMILY = Family(
    "eegnet",
    "brain_rhythms",
    EEGDecoder,
    Knobs(1, 16, "eegnet", "elu", norm="bn"),
    common={"width": [12, 16], "style": ["eegnet", "deep"], "act": ["elu", "elu", "relu"]},
    usual=[
        {
            "depth": 1,
            "style": "eegnet",
            "norm": "bn",
            "start": ["default", "xavier"],
            "dropout": [0.0, 0.25],
        },
        {
            "depth": 0,
            "style": "shallow",
            "norm": ["bn", "bn", "none"],
            "start": knobs.SOUND,
            "dropout": [0.0, 0.5],
        },
        {
            "depth": [1, 2, 3],
            "norm": ["bn", "bn", "none"],
            "start": knobs.SOUND,
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {"depth": [3, 5], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [1, 3], "start": knobs.SMALL, "norm": ["none", "bn"]},
        {"depth": [1, 3], "start": knobs.LARGE, "norm": ["none", "bn"]},
    ],
    harsh=[
        {"depth": [6, 8], "start": ["default", "sd0.02"]},
        {"depth": [2, 4], "start": ["he3", "he5", "sd1"]},
        {"depth": [3, 4], "act": "sigmoid", "start": knobs.SOUND},
    ],
    # EEG libraries give volts.
    mistakes=[*knobs.MISTAKES, {"scale": "x0.00003"}],
    more="huhuhhuhuhuuhuh",
    split="extra",
)
