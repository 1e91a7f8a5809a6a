"""X-vectors that name a speaker: time-delay layers, then plain or attentive statistics."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

BANDS, SPEAKERS = 8, 6


class TimeDelay(nn.Module):
    """The norm comes after the activation, as in Kaldi."""

    def __init__(self, k: Knobs, inputs: int, size: int, dilation: int) -> None:
        super().__init__()
        self.skip = k.skip and inputs == k.width
        self.conv = nn.Conv1d(
            inputs, k.width, size, padding=dilation * (size // 2), dilation=dilation
        )
        self.finish = parts.chain(parts.act(k), parts.norm(k, k.width, 1), parts.dropout(k))

    def forward(self, x: Tensor) -> Tensor:
        out = self.finish(self.conv(x))
        return x + out if self.skip else out


class StatisticsPool(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.attention = None
        if k.style == "attentive":
            self.attention = nn.Sequential(
                nn.Conv1d(k.width, 8, 1), nn.Tanh(), nn.Conv1d(8, k.width, 1)
            )

    def forward(self, x: Tensor) -> Tensor:
        weights = 1 / x.shape[2] if self.attention is None else self.attention(x).softmax(2)
        mean = (weights * x).sum(2)
        variance = (weights * (x - mean[..., None]).square()).sum(2)
        return torch.cat([mean, variance.clamp(min=1e-8).sqrt()], 1)


class XVector(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        contexts = [(5, 1), (3, 2), (3, 3), *[(1, 1)] * k.depth][: k.depth]
        layers = (TimeDelay(k, k.width if i else BANDS, *c) for i, c in enumerate(contexts))
        self.frames, self.pool = parts.stack(layers, k, k.width, 1), StatisticsPool(k)
        self.segment = parts.chain(
            nn.Linear(2 * k.width, k.width), parts.act(k), parts.norm(k, k.width)
        )
        self.head = nn.Linear(k.width, SPEAKERS)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.segment(self.pool(self.frames(x))))


FAMILY = Family(
    "xvector",
    "speakers",
    XVector,
    Knobs(2, 24, "plain", norm="bn"),
    common={
        "width": [16, 24],
        "style": ["plain", "plain", "attentive"],
        "act": ["relu", "relu", "leaky"],
    },
    usual=[
        {
            "depth": [2, 3, 5],
            "norm": "bn",
            "start": knobs.SOUND,
            "skip": [False, False, True],
            "quirk": knobs.HEADS,
        },
        {"depth": [2, 3], "norm": ["none", "ln"], "start": knobs.SOUND, "dropout": [0.0, 0.1]},
    ],
    bold=[
        {"depth": [5, 7], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [3, 5], "norm": ["none", "bn"], "start": knobs.SMALL},
        {"depth": [3, 5], "norm": ["none", "bn"], "start": knobs.LARGE, "skip": [True, False]},
    ],
    harsh=[
        {"depth": [11, 14], "width": 16, "start": ["default", "sd0.02"]},
        {
            "depth": [4, 6],
            "act": ["relu", "tanh"],
            "start": ["he5", "he10", "sd3"],
            "skip": [True, False],
        },
        {"depth": [5, 7], "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
