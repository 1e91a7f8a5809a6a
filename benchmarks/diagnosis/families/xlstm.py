"""xLSTM on the next token: exponential gates over a scalar memory (sLSTM) or a matrix (mLSTM)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import LETTERS

HEADS = 2


def head_norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:]).flatten(2)


class ScalarMemory(nn.Module):
    """The recurrence, then a gated feed-forward layer."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.gates = nn.Linear(k.width, 4 * k.width)
        self.recurrent = nn.Linear(k.width, 4 * k.width, bias=False)
        self.forget_bias = nn.Parameter(torch.linspace(3, 6, k.width))
        self.up, self.act = nn.Linear(k.width, 2 * k.width), parts.act(k)
        self.out = nn.Linear(k.width, k.width)

    def forward(self, x: Tensor) -> Tensor:
        h = cell = total = torch.zeros_like(x[:, 0])
        peak, outputs = torch.full_like(h, -torch.inf), []  # keeps the exponentials in range
        for gates in self.gates(x).unbind(1):
            i, f, z, o = (gates + self.recurrent(h)).chunk(4, 1)
            kept = F.logsigmoid(f + self.forget_bias) + peak
            peak = torch.maximum(kept, i).detach()
            i, f = (i - peak).exp(), (kept - peak).exp()
            cell, total = f * cell + i * z.tanh(), f * total + i
            h = o.sigmoid() * cell / total
            outputs.append(h)
        gate, value = self.up(head_norm(torch.stack(outputs, 1).unflatten(2, (HEADS, -1)))).chunk(
            2, 2
        )
        return self.out(self.act(gate) * value)


class MatrixMemory(nn.Module):
    """The recurrence in its parallel form, between a projection up and a gated one down."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.up, self.act = nn.Linear(k.width, 2 * k.width, bias=False), parts.act(k)
        self.qkv = nn.Linear(k.width, 3 * k.width, bias=False)
        self.gates = nn.Linear(k.width, 2 * HEADS)
        self.forget_bias = nn.Parameter(torch.linspace(3, 6, HEADS)[:, None])
        self.out = nn.Linear(k.width, k.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x, gate = self.up(x).chunk(2, 2)
        q, k, v = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        i, f = self.gates(x).mT.chunk(2, 1)
        decay = F.logsigmoid(f + self.forget_bias).cumsum(2)
        future = torch.full((x.shape[1],) * 2, -torch.inf).triu(1)
        logs = decay[..., None] + (i - decay)[:, :, None] + future
        peak = logs.amax(3, keepdim=True).detach()
        weights = q @ k.mT / math.sqrt(q.shape[3]) * (logs - peak).exp()
        total = torch.maximum(weights.sum(3, keepdim=True).abs(), (-peak).exp().clamp(max=1e30))
        h = (weights / (total + 1e-6)) @ v
        return self.out((head_norm(h.transpose(1, 2)) + x) * self.act(gate))


class Block(nn.Module):
    def __init__(self, k: Knobs, scalar: bool) -> None:
        super().__init__()
        self.skip, self.norm = k.skip, parts.norm(k, k.width)
        self.memory = ScalarMemory(k) if scalar else MatrixMemory(k)

    def branch_ends(self) -> list[nn.Module]:
        return [self.memory.out]

    def forward(self, x: Tensor) -> Tensor:
        out = self.memory(self.norm(x))
        return x + out if self.skip else out


class XLSTM(nn.Module):
    """The style spells the blocks' kinds, and repeats."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embed = nn.Embedding(LETTERS, k.width)
        kinds = (k.style * k.depth)[: k.depth]
        self.blocks = parts.stack((Block(k, kind == "s") for kind in kinds), k, k.width)
        self.norm, self.head = parts.norm(k, k.width), nn.Linear(k.width, LETTERS, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.embed(ids))))


FAMILY = Family(
    "xlstm",
    "short_next_token",
    XLSTM,
    Knobs(2, 24, "ms", "silu", norm="ln", skip=True),
    common={
        "width": [16, 24],
        "style": ["s", "m", "ms"],
        "act": ["silu", "gelu"],
        "norm": "ln",
        "skip": True,
    },
    usual=[
        {"depth": [1, 2], "start": ["default", "lecun0.6"], "quirk": ["", "", "zero_branch"]},
        {"depth": [1, 2], "start": [*knobs.SOUND, "sd0.02"], "norm": ["ln", "ln", "rms"]},
    ],
    bold=[
        {"depth": [2, 3], "norm": "none", "start": ["default", "he", *knobs.LARGE]},
        {"depth": [2, 3], "skip": False, "norm": ["ln", "none"], "start": knobs.SOUND},
        {"depth": [1, 3], "start": ["sd0.001", *knobs.HUGE]},
    ],
    harsh=[
        {
            "depth": [4, 5],
            "style": "m",
            "skip": False,
            "norm": "none",
            "start": ["default", "sd0.02"],
        },
        {"depth": [2, 3], "norm": "none", "start": ["he3", "he5", "sd1"]},
        {"depth": [2, 3], "skip": False, "start": ["he", "he3", "sd1"]},
    ],
    mistakes=knobs.WEIGHT_MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
