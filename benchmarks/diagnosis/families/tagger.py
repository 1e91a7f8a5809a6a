"""Encoders that tag tokens: post-norm like BERT, or with Llama's rotary and gated parts."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import LETTERS

LENGTH, HEADS, TAGS = 8, 2, 10


class Attention(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.rotary = k.style == "llama"
        self.query, self.key, self.value, self.out = (
            nn.Linear(k.width, k.width, bias=not self.rotary) for _ in range(4)
        )
        self.scale = 1.0 if k.quirk == "unscaled_attention" else None
        half = k.width // HEADS // 2
        angles = torch.outer(torch.arange(LENGTH), 100 ** -(torch.arange(half) / half))
        self.register_buffer("cos", angles.cos().repeat(1, 2))
        self.register_buffer("sin", torch.cat([-angles.sin(), angles.sin()], 1))

    def rotate(self, x: Tensor) -> Tensor:
        return x * self.cos + x.roll(x.shape[-1] // 2, -1) * self.sin if self.rotary else x

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            layer(x).unflatten(2, (HEADS, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        out = F.scaled_dot_product_attention(self.rotate(q), self.rotate(k), v, scale=self.scale)
        return self.out(out.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        gated = k.style == "llama"
        self.up, self.act = nn.Linear(k.width, 2 * k.width, bias=not gated), parts.act(k)
        self.value = nn.Linear(k.width, 2 * k.width, bias=False) if gated else None
        self.out = nn.Linear(2 * k.width, k.width, bias=not gated)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.act(self.up(x))
        return self.out(hidden if self.value is None else hidden * self.value(x))


class Sublayer(nn.Module):
    def __init__(self, k: Knobs, inner: nn.Module) -> None:
        super().__init__()
        self.k, self.inner, self.norm = k, inner, parts.norm(k, k.width)
        self.finish = parts.chain(parts.dropout(k), parts.branch_scale(k, k.width))

    def branch_ends(self) -> list[nn.Module]:
        return [self.inner.out]

    def forward(self, x: Tensor) -> Tensor:
        before = self.k.style == "llama"
        out = self.finish(self.inner(self.norm(x) if before else x))
        out = x + out if self.k.skip else out
        return out if before else self.norm(out)


class Tagger(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.words = nn.Embedding(LETTERS, k.width)
        self.places = nn.Embedding(LENGTH, k.width) if k.style == "bert" else None
        self.norm = parts.norm(k, k.width)
        layers = (
            nn.Sequential(Sublayer(k, Attention(k)), Sublayer(k, FeedForward(k)))
            for _ in range(k.depth)
        )
        self.layers = parts.stack(layers, k, k.width)
        self.head = nn.Linear(k.width, TAGS)

    def forward(self, ids: Tensor) -> Tensor:
        if self.places is None:
            return self.head(self.norm(self.layers(self.words(ids))))
        return self.head(self.layers(self.norm(self.words(ids) + self.places.weight)))


FAMILY = Family(
    "tagger",
    "tagging",
    Tagger,
    Knobs(2, 32, "bert", "gelu", norm="ln", skip=True),
    common={
        "width": [24, 32],
        "style": ["bert", "llama"],
        "act": ["gelu", "silu"],
        "norm": ["ln", "rms"],
        "skip": True,
    },
    usual=[
        {
            "depth": [2, 3, 4, 6],
            "style": "bert",
            "act": "gelu",
            "norm": "ln",
            "start": ["sd0.02", "default", "xavier"],
            "dropout": [0.0, 0.1],
            "quirk": [*knobs.HEADS, "small_embedding"],
        },
        {
            "depth": [2, 3, 4, 6],
            "style": "llama",
            "act": "silu",
            "norm": "rms",
            "start": ["sd0.02", "default", "xavier"],
            "quirk": knobs.BRANCHES,
        },
    ],
    bold=[
        {"depth": [4, 6, 10], "style": "bert", "start": ["he", *knobs.LARGE]},
        {"depth": [2, 4, 6], "norm": "none", "start": ["xavier", "he", *knobs.LARGE]},
        {"depth": [2, 4, 6], "skip": False, "start": ["default", "xavier", "sd0.02"]},
        {"depth": [3, 5], "start": ["sd0.001", *knobs.HUGE]},
    ],
    more="ubumbuubuubmubu",
    mistakes=[*knobs.WEIGHT_MISTAKES, {"quirk": "unscaled_attention"}, {"skip": False}],
)
