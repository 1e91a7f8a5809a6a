"""Character language models: an embedding, LSTM layers and a decoder, which may be tied to it."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import LETTERS


class Layer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.open_forget = k.skip, k.quirk == "open_forget"
        self.lstm = nn.LSTM(k.width, k.width, batch_first=True)
        self.drop, self.norm = parts.dropout(k), parts.norm(k, k.width)

    def restart(self) -> None:
        if self.open_forget:
            self.lstm.bias_ih_l0.chunk(4)[1].fill_(1.0)

    def forward(self, x: Tensor) -> Tensor:
        out = self.drop(self.lstm(x)[0])
        return self.norm(x + out if self.skip else out)


class CharLM(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embedding, self.drop = nn.Embedding(LETTERS, k.width), parts.dropout(k)
        self.layers = parts.stack((Layer(k) for _ in range(k.depth)), k, k.width)
        self.head = nn.Linear(k.width, LETTERS)
        if k.style == "tied":
            self.head.weight = self.embedding.weight

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.layers(self.drop(self.embedding(ids))))


FAMILY = Family(
    "charlm",
    "next_token",
    CharLM,
    Knobs(1, 32, act="tanh"),
    common={"width": [32, 48], "style": ["", "", "tied"], "act": "tanh"},
    usual=[
        {"depth": [1, 2, 2], "start": [*knobs.SOUND, "sd0.1"], "dropout": [0.0, 0.1, 0.2]},
        {
            "depth": [1, 2],
            "style": "",
            "start": knobs.SOUND,
            "quirk": ["", "open_forget", "open_forget", "zero_head", "small_embedding"],
        },
        {"depth": [2, 3], "start": knobs.SOUND, "skip": True, "norm": ["none", "ln"]},
    ],
    bold=[
        {"depth": [3, 4, 5], "start": knobs.SOUND},
        {"depth": [2, 3, 4], "start": knobs.SMALL},
        {"depth": [1, 2, 3], "start": knobs.LARGE + knobs.HUGE},
        {"depth": [2, 3], "start": knobs.SOUND, "dropout": [0.5, 0.7]},
    ],
    harsh=[
        {"depth": [6, 7], "width": 32, "start": ["default", "sd0.02", "he0.3"]},
        {"depth": [3, 4], "start": ["he10", "sd1", "sd3"], "norm": ["none", "ln"]},
        {"depth": [2, 3], "dropout": [0.8, 0.9]},
    ],
    more="uhuhuhuhuhuhuhu",
    mistakes=knobs.WEIGHT_MISTAKES,
)
