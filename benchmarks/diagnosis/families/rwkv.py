"""RWKV on the next token: a decaying, keyed average over time, and a gated channel mix."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import LETTERS


class TokenShift(nn.Module):
    """Blends each token with the one before it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.linspace(0, 1, width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.lerp(F.pad(x, (0, 0, 1, -1)), x, self.share)


class TimeMix(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.shift = TokenShift(width)
        self.rkv, self.out = (
            nn.Linear(width, 3 * width, bias=False),
            nn.Linear(width, width, bias=False),
        )
        self.decay = nn.Parameter(torch.linspace(-3, 1, width))
        self.bonus = nn.Parameter(torch.full((width,), -1.2))

    def forward(self, x: Tensor) -> Tensor:
        receptance, key, value = self.rkv(self.shift(x)).chunk(3, 2)
        # The recurrence keeps the past's weighted mean and the logarithm of its total weight.
        decay, keys, values = self.decay.exp(), key.unbind(1), value.unbind(1)
        mean, weight, outputs = values[0], keys[0], [values[0]]
        for k, v in zip(keys[1:], values[1:], strict=True):
            outputs.append(torch.lerp(mean, v, (k + self.bonus - weight).sigmoid()))
            faded = weight - decay
            mean, weight = torch.lerp(mean, v, (k - faded).sigmoid()), torch.logaddexp(faded, k)
        return self.out(receptance.sigmoid() * torch.stack(outputs, 1))


class ChannelMix(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.shift, self.act, self.squared = TokenShift(k.width), parts.act(k), k.style == "squared"
        self.key, self.receptance = (
            nn.Linear(k.width, 2 * k.width, bias=False),
            nn.Linear(k.width, k.width, bias=False),
        )
        self.out = nn.Linear(2 * k.width, k.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.shift(x)
        h = self.act(self.key(x))
        return self.receptance(x).sigmoid() * self.out(h.square() if self.squared else h)


class Block(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip = k.skip
        self.mixes = nn.ModuleList([TimeMix(k.width), ChannelMix(k)])
        self.norms = nn.ModuleList(parts.norm(k, k.width) for _ in range(2))

    def branch_ends(self) -> list[nn.Module]:
        return [mix.out for mix in self.mixes]

    def forward(self, x: Tensor) -> Tensor:
        for mix, norm in zip(self.mixes, self.norms, strict=True):
            out = mix(norm(x))
            x = x + out if self.skip else out
        return x


class RWKV(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embed = parts.chain(nn.Embedding(LETTERS, k.width), parts.norm(k, k.width))
        self.blocks = parts.stack((Block(k) for _ in range(k.depth)), k, k.width)
        self.norm, self.head = parts.norm(k, k.width), nn.Linear(k.width, LETTERS, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.embed(ids))))


FAMILY = Family(
    "rwkv",
    "short_next_token",
    RWKV,
    Knobs(1, 24, "squared", norm="ln", skip=True),
    common={
        "width": [16, 24],
        "style": ["squared", "squared", "plain"],
        "norm": "ln",
        "skip": True,
    },
    usual=[
        {
            "depth": [1, 2],
            "start": ["orth", "default"],
            "quirk": ["zero_branch", "small_embedding"],
        },
        {"depth": [1, 2], "start": [*knobs.SOUND, "sd0.02"], "norm": ["ln", "ln", "rms"]},
    ],
    bold=[
        {"depth": [2, 3], "norm": "none", "start": ["default", "he", *knobs.LARGE]},
        {"depth": [2, 3], "skip": False, "norm": ["ln", "none"], "start": knobs.SOUND},
        {"depth": [1, 3], "start": ["sd0.001", *knobs.HUGE]},
    ],
    harsh=[
        {"depth": [3, 4], "skip": False, "norm": "none", "start": ["default", "sd0.02"]},
        {"depth": [2, 3], "norm": "none", "start": ["he2", "he3", "sd1"]},
        {"depth": [3, 4], "skip": False, "start": ["he", "he3", "sd1"]},
    ],
    mistakes=knobs.WEIGHT_MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="held_out",
)
