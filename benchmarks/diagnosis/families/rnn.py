"""Elman networks, from nn.RNN or from a loop, on signals that must be remembered."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class Loop(nn.Module):
    def __init__(self, k: Knobs, features: int) -> None:
        super().__init__()
        self.act = parts.FUNCTIONS[k.act]
        self.read = nn.Linear(features, k.width)
        self.recur = nn.Linear(k.width, k.width, bias=False)
        self.norm = parts.norm(k, k.width)

    def forward(self, x: Tensor) -> Tensor:
        state, states = x.new_zeros(len(x), self.recur.in_features), []
        for step in self.read(x).unbind(1):
            state = self.act(self.norm(step + self.recur(state)))
            states.append(state)
        return torch.stack(states, 1)


class Elman(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.k = k
        if k.style == "loop":
            self.rnn = nn.Sequential(*(Loop(k, k.width if i else 6) for i in range(k.depth)))
        else:
            self.rnn = nn.RNN(6, k.width, k.depth, nonlinearity=k.act, batch_first=True)
        self.last = parts.chain(parts.neck(k, k.width), parts.dropout(k))
        self.head = nn.Linear(k.width, 8)

    def restart(self) -> None:
        if self.k.quirk == "identity_recurrence":
            for name, weight in self.named_parameters():
                if "weight_hh" in name or "recur" in name:
                    nn.init.eye_(weight)

    def forward(self, x: Tensor) -> Tensor:
        states = self.rnn(x) if self.k.style == "loop" else self.rnn(x)[0]
        return self.head(self.last(states[:, -1]))


FAMILY = Family(
    "rnn",
    "signals",
    Elman,
    Knobs(1, 32, "stock", "tanh", "orth"),
    common={"width": [24, 32, 48], "style": ["stock", "stock", "loop"], "act": ["tanh", "relu"]},
    usual=[
        {
            "depth": [1, 2, 3, 4],
            "start": ["default", "default", "xavier", "orth"],
            "dropout": [0.0, 0.0, 0.2],
            "quirk": knobs.HEADS,
        },
        {"depth": [1, 2, 3], "style": "loop", "start": knobs.SOUND, "norm": ["ln", "none"]},
        {
            "depth": [1, 2],
            "act": "relu",
            "start": ["default", "sd0.01"],
            "quirk": "identity_recurrence",
        },
    ],
    bold=[
        {"depth": [10, 16, 24], "width": 24, "style": "stock", "start": ["default", "he"]},
        {"depth": [1, 3, 6, 10], "width": [24, 32], "start": knobs.SMALL},
        {"depth": [1, 2, 4, 6], "start": knobs.LARGE},
        {"depth": [1, 2, 4], "start": knobs.HUGE},
        {"depth": [2, 4, 6], "style": "loop", "act": "sigmoid", "start": knobs.SOUND},
    ],
    more="ubububumubububu",
    mistakes=knobs.MISTAKES,
)
