"""Stacks of LSTM and GRU layers that read an image row by row."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

CELLS = {"lstm": nn.LSTM, "gru": nn.GRU}


class Layer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip = k.skip
        self.rnn = CELLS[k.style](k.width, k.width, batch_first=True)
        self.norm = parts.norm(k, k.width)

    def forward(self, x: Tensor) -> Tensor:
        out, _ = self.rnn(x)
        return self.norm(x + out if self.skip else out)


class Recurrent(nn.Module):
    """One stock module holds all the layers, unless norms or skips come between them."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.k = k
        together = 1 if k.skip or k.norm != "none" else k.depth
        between = k.dropout if together > 1 else 0.0
        self.rnn = CELLS[k.style](28, k.width, together, batch_first=True, dropout=between)
        self.layers = parts.stack((Layer(k) for _ in range(k.depth - together)), k, k.width)
        self.head = nn.Linear(k.width, 10)

    def restart(self) -> None:
        if self.k.quirk == "forget_bias":
            for name, bias in self.named_parameters():
                if "bias_ih" in name:
                    bias[self.k.width : 2 * self.k.width] = 1.0

    def forward(self, x: Tensor) -> Tensor:
        out, _ = self.rnn(x)
        return self.head(self.layers(out)[:, -1])


FAMILY = Family(
    "lstm",
    "image_rows",
    Recurrent,
    Knobs(1, 32, "lstm", "tanh"),
    common={
        "width": [16, 32],
        "style": ["lstm", "lstm", "gru"],
        "act": "tanh",
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [1, 2, 3],
            "width": [24, 32, 48],
            "start": knobs.SOUND,
            "dropout": [0.0, 0.0, 0.2],
            "quirk": [*knobs.HEADS, "forget_bias", "forget_bias"],
        },
        {
            "depth": [2, 3, 4, 6],
            "width": 32,
            "start": knobs.SOUND,
            "norm": ["ln", "ln", "none"],
            "skip": True,
        },
    ],
    bold=[
        {"depth": [8, 12, 16, 24], "style": "lstm", "start": ["default", "default", "xavier"]},
        {"depth": [5, 8, 12], "style": "lstm", "start": knobs.SMALL},
        {"depth": [2, 4, 6], "width": 32, "start": knobs.HUGE, "norm": ["none", "none", "ln"]},
    ],
    harsh=[
        {"depth": [14, 18, 24], "style": "lstm", "start": ["default", "sd0.02", "xavier"]},
        {"depth": [8, 12], "style": ["lstm", "gru"], "start": ["sd0.001", "he0.1"]},
        {"depth": [3, 5], "width": 32, "start": ["he10", "sd3"]},
        {"depth": [2, 3], "start": knobs.SOUND, "quirk": ["bias-5", "bias-10"]},
    ],
    more="huhuhuhuhuhuhuh",
    mistakes=knobs.MISTAKES,
)
