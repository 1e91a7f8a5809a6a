"""Conformers on signals: attention and a gated convolution between two half feed-forward layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

STEPS, CHANNELS, CLASSES, HEADS = 6, 6, 8, 2


class SelfAttention(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(k.width, 3 * k.width), nn.Linear(k.width, k.width)
        self.offsets = nn.Parameter(torch.zeros(HEADS, 2 * STEPS - 1))
        self.register_buffer("distance", torch.arange(STEPS)[:, None] - torch.arange(STEPS))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        logits = q @ k.mT / q.shape[-1] ** 0.5 + self.offsets[:, self.distance]
        return self.out((logits.softmax(-1) @ v).transpose(1, 2).flatten(2))


class Convolution(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.up = nn.Linear(k.width, 2 * k.width)
        self.depthwise = nn.Conv1d(k.width, k.width, 3, padding=1, groups=k.width)
        self.norm = nn.Identity() if k.norm == "none" else nn.BatchNorm1d(k.width)
        self.act, self.out = parts.act(k), nn.Linear(k.width, k.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.act(self.norm(self.depthwise(F.glu(self.up(x)).mT))).mT)


class FeedForward(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.up, self.act = nn.Linear(k.width, 2 * k.width), parts.act(k)
        self.out = nn.Linear(2 * k.width, k.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.act(self.up(x)))


class Residual(nn.Module):
    def __init__(self, k: Knobs, inner: nn.Module, share: float = 1.0) -> None:
        super().__init__()
        self.skip, self.share = k.skip, share
        self.norm, self.inner = parts.norm(k, k.width), inner
        self.finish = parts.chain(parts.dropout(k), parts.branch_scale(k, k.width))

    def branch_ends(self) -> list[nn.Module]:
        return [self.inner.out]

    def forward(self, x: Tensor) -> Tensor:
        out = self.finish(self.inner(self.norm(x)))
        return x + self.share * out if self.skip else out


def block(k: Knobs) -> nn.Sequential:
    return parts.chain(
        Residual(k, FeedForward(k), 0.5),
        Residual(k, SelfAttention(k)),
        Residual(k, Convolution(k)),
        Residual(k, FeedForward(k), 0.5),
        parts.norm(k, k.width),
    )


class Conformer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.subsample = nn.Sequential(nn.Conv1d(CHANNELS, k.width, 3, 2, 1), parts.act(k))
        self.blocks = parts.stack((block(k) for _ in range(k.depth)), k, k.width)
        self.head = nn.Linear(k.width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.subsample(x.mT).mT).mean(1))


FAMILY = Family(
    "conformer",
    "few_signals",
    Conformer,
    Knobs(1, 16, act="silu", norm="ln", skip=True),
    common={"width": [16, 24], "act": ["silu", "silu", "relu", "gelu"], "norm": "ln", "skip": True},
    usual=[
        {"depth": [1, 2, 3, 4], "start": [*knobs.SOUND, "sd0.02"], "quirk": knobs.BRANCHES},
        {"depth": [1, 2, 3], "start": ["default", "xavier"], "norm": ["ln", "rms"], "dropout": 0.1},
    ],
    bold=[
        {"depth": [2, 3, 4], "norm": "none", "start": ["he", *knobs.LARGE]},
        {
            "depth": [1, 2, 3],
            "norm": "none",
            "skip": False,
            "start": ["default", "xavier", "sd0.02"],
        },
        {"depth": [2, 4, 6], "skip": False, "start": [*knobs.SOUND, "he2"]},
        {"depth": [2, 4], "start": ["sd0.001", *knobs.HUGE]},
    ],
    more="ubuubumuububuub",
    mistakes=knobs.MISTAKES,
)
