"""Text classifiers: a bidirectional GRU, pooled by attention, a maximum or its last states."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import LETTERS

TOPICS = 4


class AttentionPool(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.context = nn.Linear(width, width), nn.Linear(width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return (self.context(torch.tanh(self.project(x))).softmax(1) * x).sum(1)


class TextClassifier(nn.Module):
    """`depth` counts the dense layers after the pooling. With `skip`, the GRU has a shortcut."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.style, self.skip = k.style, k.skip
        self.embedding, self.drop = nn.Embedding(LETTERS, k.width), parts.dropout(k)
        self.gru = nn.GRU(k.width, k.width // 2, batch_first=True, bidirectional=True)
        self.attention = AttentionPool(k.width) if k.style == "attention" else None
        self.norm = parts.norm(k, k.width)
        dense = (
            parts.chain(nn.Linear(k.width, k.width), parts.act(k), parts.dropout(k))
            for _ in range(k.depth)
        )
        self.classifier = parts.stack(dense, k, k.width)
        self.head = nn.Linear(k.width, TOPICS)

    def forward(self, ids: Tensor) -> Tensor:
        words = self.drop(self.embedding(ids))
        states, last = self.gru(words)
        if self.skip:
            states = states + words
        if self.attention is not None:
            pooled = self.attention(states)
        elif self.style == "max":
            pooled = states.max(1).values
        else:
            pooled = torch.cat([last[0], last[1]], 1)
        return self.head(self.classifier(self.norm(pooled)))


FAMILY = Family(
    "bigru",
    "topics",
    TextClassifier,
    Knobs(0, 32, "attention"),
    common={
        "width": [32, 48, 64],
        "style": ["last", "max", "attention", "attention"],
        "act": ["relu", "relu", "tanh", "gelu"],
    },
    usual=[
        {"depth": [0, 1], "start": knobs.SOUND, "dropout": [0.0, 0.2, 0.3]},
        {"depth": [1, 2], "start": knobs.SOUND, "quirk": [*knobs.HEADS, "small_embedding"]},
        {
            "depth": [0, 1, 2],
            "style": ["max", "attention"],
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": ["ln", "bn"],
            "skip": [True, False],
        },
    ],
    bold=[
        {"depth": [6, 10, 16], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 4, 8], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {"depth": [1, 3, 6], "act": knobs.ANY_ACT, "start": knobs.LARGE + knobs.HUGE},
    ],
    harsh=[
        {"depth": [18, 24], "act": knobs.RECTIFIERS, "start": ["default", "sd0.02"]},
        {"depth": [8, 12], "act": "sigmoid", "start": knobs.SOUND},
        {"depth": [4, 8], "start": ["he5", "he10", "sd1", "sd3"]},
        {"depth": [3, 5], "start": knobs.SOUND, "dropout": [0.8, 0.9]},
    ],
    more="huhuhhuhuhhuhuh",
    mistakes=knobs.WEIGHT_MISTAKES,
)
