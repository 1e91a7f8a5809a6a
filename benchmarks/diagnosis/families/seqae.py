"""Autoencoders of a time series: LSTMs around a repeated code, or convolutions along time."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

STEPS, SENSORS, CODE = 6, 3, 8


class RecurrentEncoder(nn.Module):
    def __init__(self, k: Knobs, code: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(SENSORS, k.width, k.depth, batch_first=True)
        self.out = parts.chain(parts.norm(k, k.width), parts.dropout(k), nn.Linear(k.width, code))

    def forward(self, x: Tensor) -> Tensor:
        _, (hidden, _) = self.lstm(x)
        return self.out(hidden[-1])


class RecurrentDecoder(nn.Module):
    def __init__(self, k: Knobs, code: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(code, k.width, k.depth, batch_first=True)

    def forward(self, code: Tensor) -> Tensor:
        return self.lstm(code.unsqueeze(1).repeat(1, STEPS, 1))[0]


def convolutions(k: Knobs, channels: int) -> list[nn.Module]:
    return [
        parts.chain(
            nn.Conv1d(k.width if i else channels, k.width, 3, padding=1),
            parts.norm(k, k.width, 1),
            parts.act(k),
        )
        for i in range(k.depth)
    ]


class ConvEncoder(nn.Module):
    def __init__(self, k: Knobs, code: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(*convolutions(k, SENSORS), nn.MaxPool1d(2), nn.Flatten())
        self.out = parts.chain(parts.dropout(k), nn.Linear(k.width * STEPS // 2, code))

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.convs(x.transpose(1, 2)))


class ConvDecoder(nn.Module):
    def __init__(self, k: Knobs, code: int) -> None:
        super().__init__()
        self.expand = nn.Linear(code, k.width * STEPS // 2)
        self.convs = nn.Sequential(nn.Upsample(scale_factor=2), *convolutions(k, k.width))

    def forward(self, code: Tensor) -> Tensor:
        return self.convs(self.expand(code).unflatten(1, (-1, STEPS // 2))).transpose(1, 2)


class SeriesAutoencoder(nn.Module):
    """`depth` counts each half's layers."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        code = 1 if k.quirk == "one_unit" else CODE
        self.encoder = (RecurrentEncoder if k.style == "lstm" else ConvEncoder)(k, code)
        self.decoder = (RecurrentDecoder if k.style == "lstm" else ConvDecoder)(k, code)
        self.head = nn.Linear(k.width, SENSORS)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.decoder(self.encoder(x)))


CONV = {"style": "conv", "width": [16, 24], "act": knobs.RECTIFIERS}

FAMILY = Family(
    "seqae",
    "series",
    SeriesAutoencoder,
    Knobs(1, 32, "lstm", "tanh"),
    common={"width": [24, 32], "style": "lstm", "act": "tanh"},
    usual=[
        {"depth": [1, 1, 2], "start": knobs.SOUND, "dropout": [0.0, 0.0, 0.1]},
        {"depth": [1, 2], "start": knobs.SOUND, "norm": ["none", "ln"], "quirk": knobs.HEADS},
        {**CONV, "depth": [1, 2, 3], "start": knobs.SOUND, "norm": ["none", "none", "bn"]},
    ],
    bold=[
        {"depth": [3, 4], "start": [*knobs.SOUND, *knobs.SMALL]},
        {"depth": [1, 2], "start": knobs.LARGE + knobs.HUGE},
        {**CONV, "depth": [4, 6], "act": knobs.ANY_ACT, "start": [*knobs.SOUND, *knobs.SMALL]},
        {**CONV, "depth": [2, 4], "act": knobs.ANY_ACT, "start": knobs.LARGE},
    ],
    harsh=[
        {"depth": [5, 6], "start": ["default", "sd0.02"]},
        {"depth": [2, 3], "start": ["he5", "sd1", "sd3"]},
        {**CONV, "depth": [9, 12], "act": knobs.ANY_ACT},
        {"depth": [1, 2], "scale": "raw"},
    ],
    more="huhuhhuhuhhuhuh",
    mistakes=knobs.MISTAKES,
)
