"""Dilated causal convolutions on tokens, plain as in a TCN or gated as in WaveNet."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import LETTERS


class Layer(nn.Module):
    def __init__(self, k: Knobs, dilation: int) -> None:
        super().__init__()
        self.k, self.dilation = k, dilation
        gated = k.style == "wavenet"
        self.conv = nn.Conv1d(k.width, k.width * (2 if gated else 1), 2, dilation=dilation)
        self.norm = parts.norm(k, k.width)
        self.mix = nn.Conv1d(k.width, k.width, 1) if gated else parts.act(k)
        self.finish = parts.chain(parts.dropout(k), parts.branch_scale(k, k.width, 1))

    def branch_ends(self) -> list[nn.Module]:
        return [self.mix]

    def forward(self, x: Tensor) -> Tensor:
        # A layer norm must not look along time, or it would see the future.
        out = self.norm(x) if self.k.norm == "bn" else self.norm(x.mT).mT
        out = self.conv(F.pad(out, (self.dilation, 0)))
        if self.k.style == "wavenet":
            signal, gate = out.chunk(2, 1)
            out = torch.tanh(signal) * torch.sigmoid(gate)
        out = self.finish(self.mix(out))
        return x + out if self.k.skip else out


class CausalNet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embed = nn.Embedding(LETTERS, k.width)
        self.layers = parts.stack((Layer(k, 2 ** (i % 3)) for i in range(k.depth)), k, k.width, 1)
        self.head = nn.Linear(k.width, LETTERS)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.layers(self.embed(ids).mT).mT)


FAMILY = Family(
    "tcn",
    "long_next_token",
    CausalNet,
    Knobs(3, 24, "tcn", skip=True),
    common={
        "width": [16, 24, 32],
        "style": ["tcn", "tcn", "wavenet"],
        "act": knobs.RECTIFIERS,
        "skip": True,
    },
    usual=[
        {
            "depth": [3, 6, 9, 12],
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": ["none", "ln", "bn"],
            "quirk": [*knobs.HEADS, "rezero", "layerscale", "small_embedding"],
        },
        {"depth": [6, 12], "style": "wavenet", "start": knobs.SOUND, "quirk": knobs.BRANCHES},
        {"depth": [2, 3, 4], "start": knobs.SOUND, "skip": [True, False], "dropout": [0.0, 0.1]},
    ],
    bold=[
        {"depth": [9, 12, 18], "start": ["default", "xavier", *knobs.SMALL], "skip": False},
        {"depth": [6, 9, 15], "start": knobs.LARGE, "skip": [True, False]},
        {"depth": [9, 18], "start": ["he", *knobs.HUGE]},
        {"depth": [12, 21], "start": knobs.SOUND + knobs.HUGE, "norm": ["ln", "bn"], "skip": False},
    ],
    more="uubmuuubuumubuu",
    mistakes=knobs.WEIGHT_MISTAKES,
)
