"""CRNNs that read a line of glyphs: convolutions, then a bidirectional pass over the columns."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

GLYPHS, CHANNELS = 10, 12


def conv(k: Knobs, inputs: int) -> nn.Sequential:
    layer = nn.Conv2d(inputs, CHANNELS, 3, padding=1)
    return parts.chain(layer, parts.norm(k, CHANNELS, 2), parts.act(k))


class Bidirectional(nn.Module):
    def __init__(self, k: Knobs, inputs: int) -> None:
        super().__init__()
        kind = nn.GRU if k.style.startswith("gru") else nn.LSTM
        self.rnn = kind(inputs, k.width, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.rnn(x)[0]


class CRNN(nn.Module):
    """`depth` counts the convolutions after the first. The style counts the recurrent layers."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        deeper = parts.stack((conv(k, CHANNELS) for _ in range(k.depth)), k, CHANNELS, 2)
        self.cnn = nn.Sequential(conv(k, 1), nn.MaxPool2d(2), deeper, nn.MaxPool2d(2))
        layers = [Bidirectional(k, CHANNELS)]
        for _ in range(int(k.style[-1]) - 1):
            layers += [nn.Linear(2 * k.width, k.width), Bidirectional(k, k.width)]
        self.rnn = parts.chain(*layers, parts.dropout(k))
        self.head = nn.Linear(2 * k.width, GLYPHS)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.rnn(self.cnn(x).squeeze(2).mT))


FAMILY = Family(
    "crnn",
    "glyph_strings",
    CRNN,
    Knobs(1, 16, "lstm1", norm="bn"),
    common={
        "width": [16, 24],
        "style": ["lstm1", "lstm1", "lstm2", "gru1"],
        "act": ["relu", "relu", "leaky"],
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {"depth": [1, 2], "norm": "bn", "start": [*knobs.SOUND, "sd0.02"], "quirk": knobs.HEADS},
        {"depth": [1, 2], "start": knobs.SOUND, "dropout": [0.0, 0.0, 0.2]},
    ],
    bold=[
        {"depth": [3, 5], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 3], "start": knobs.SMALL},
        {"depth": [1, 3], "norm": ["none", "bn"], "start": knobs.LARGE},
    ],
    harsh=[
        {"depth": [8, 10], "style": "lstm1", "start": ["default", "sd0.02"]},
        {"depth": [2, 4], "norm": ["none", "bn"], "start": ["he5", "he10", "sd3"]},
        {"depth": [3, 5], "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
