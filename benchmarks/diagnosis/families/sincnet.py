"""Classifiers of raw sound: M5's wide first convolution, or SincNet's learnt pass bands."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

TAPS, STRIDE, CLASSES = 17, 4, 6


class SincFilters(nn.Module):
    """Each filter has a lower edge and a bandwidth, in cycles per sample."""

    def __init__(self, count: int) -> None:
        super().__init__()
        edges = 0.08 * (torch.logspace(0.05, 0.82, count + 1) - 1)  # spaced as on the mel scale
        self.low = nn.Parameter(edges[:-1, None].clone())
        self.band = nn.Parameter(edges.diff()[:, None])
        self.register_buffer("time", torch.arange(TAPS) - TAPS // 2)
        self.register_buffer("window", torch.hamming_window(TAPS, periodic=False))

    def forward(self, x: Tensor) -> Tensor:
        low = self.low.abs() + 0.003
        high = (low + self.band.abs() + 0.003).clamp(max=0.5)
        filters = high * torch.sinc(2 * high * self.time) - low * torch.sinc(2 * low * self.time)
        filters = filters / (high - low) * self.window
        return F.conv1d(x, filters[:, None], stride=STRIDE, padding=TAPS // 2).abs()


class Stage(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.conv = k.skip, nn.Conv1d(k.width, k.width, 3, padding=1)
        self.norm, self.act = parts.norm(k, k.width, 1), parts.act(k)

    def forward(self, x: Tensor) -> Tensor:
        out = self.norm(self.conv(x))
        return self.act(x + out if self.skip else out)


class WaveClassifier(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        sinc = k.style == "sinc"
        bank = SincFilters(k.width) if sinc else nn.Conv1d(1, k.width, TAPS, STRIDE, TAPS // 2)
        self.front = parts.chain(bank, parts.norm(k, k.width, 1), parts.act(k), nn.MaxPool1d(4))
        self.stages = parts.stack((Stage(k) for _ in range(k.depth)), k, k.width, 1)
        self.drop, self.head = parts.dropout(k), nn.Linear(k.width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return F.log_softmax(self.head(self.drop(self.stages(self.front(x)).mean(2))), 1)


FAMILY = Family(
    "sincnet",
    "vowels",
    WaveClassifier,
    Knobs(2, 16, "m5", norm="bn"),
    common={
        "width": [16, 24],
        "style": ["m5", "sinc"],
        "act": ["relu", "relu", "leaky"],
        "scale": ["std", "std", "x0.1"],
    },
    usual=[
        {"depth": [2, 3], "norm": "bn", "start": knobs.SOUND, "quirk": knobs.HEADS},
        {
            "depth": [1, 2, 4],
            "norm": ["bn", "ln", "none"],
            "start": knobs.SOUND,
            "skip": [True, False],
            "dropout": [0.0, 0.0, 0.2],
        },
    ],
    bold=[
        {"depth": [5, 8], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [3, 5], "start": knobs.SMALL, "norm": ["none", "bn"]},
        {"depth": [2, 4], "start": knobs.LARGE, "norm": ["none", "bn"]},
    ],
    harsh=[
        {"depth": [10, 14], "width": 16, "start": ["default", "sd0.02"]},
        {"depth": [4, 6], "start": ["he3", "he5", "sd1"], "skip": [True, False]},
        {"depth": [4, 6], "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
