"""Encoders that tag tokens with one block used again and again, mixing as ALBERT or as FNet."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import LETTERS

LENGTH, WORDS, EMBEDDING, HEADS = 8, 10, 12, 2


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class Fourier(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.fft.fft2(x, norm="ortho").real


class Block(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.post = k.skip, k.place == "post"
        self.mixer = Fourier() if k.style == "fourier" else Attention(k.width)
        self.mlp = parts.chain(
            nn.Linear(k.width, 2 * k.width),
            parts.act(k),
            nn.Linear(2 * k.width, k.width),
            parts.dropout(k),
        )
        self.norms = nn.ModuleList(parts.norm(k, k.width) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        for branch, norm in zip((self.mixer, self.mlp), self.norms, strict=True):
            out = branch(x if self.post else norm(x))
            x = x + out if self.skip else out
            if self.post:
                x = norm(x)
        return x


class Albert(nn.Module):
    """`depth` counts the passes through the block. The embedding is narrower than the block."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.depth = k.depth
        self.tokens, self.positions = (
            nn.Embedding(LETTERS, EMBEDDING),
            nn.Embedding(LENGTH, EMBEDDING),
        )
        self.widen = parts.chain(
            parts.norm(k, EMBEDDING), nn.Linear(EMBEDDING, k.width), parts.neck(k, k.width)
        )
        self.block = Block(k)
        self.norm = parts.norm(k, k.width) if k.place == "pre" else nn.Identity()
        self.head = nn.Linear(k.width, WORDS)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.widen(self.tokens(ids) + self.positions(torch.arange(LENGTH, device=ids.device)))
        for _ in range(self.depth):
            x = self.block(x)
        return self.head(self.norm(x))


FAMILY = Family(
    "albert",
    "tagging",
    Albert,
    Knobs(2, 24, "attention", "gelu", norm="ln", place="post", skip=True),
    common={
        "width": [16, 24],
        "style": ["attention", "attention", "attention", "fourier"],
        "act": ["gelu", "gelu", "relu"],
        "norm": "ln",
        "place": ["post", "post", "pre"],
        "skip": True,
    },
    usual=[
        {"depth": [2, 3], "start": ["sd0.02", "default"], "dropout": [0.0, 0.0, 0.1]},
        {"depth": [1, 2, 3], "start": knobs.SOUND, "quirk": [*knobs.HEADS, "small_embedding"]},
    ],
    bold=[
        {"depth": [2, 4], "norm": "none", "start": ["default", "he", *knobs.LARGE]},
        {"depth": [2, 3], "skip": False, "start": [*knobs.SOUND, "sd0.02"]},
        {"depth": [2, 4], "start": ["sd0.001", *knobs.LARGE]},
    ],
    harsh=[
        {"depth": [4, 5], "skip": False, "norm": ["none", "ln"], "start": ["default", "sd0.02"]},
        {"depth": [3, 4], "norm": "none", "start": ["he2", "he3", "sd1"]},
        {"depth": [4, 5], "place": "post", "start": knobs.HUGE},
    ],
    mistakes=knobs.WEIGHT_MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="held_out",
)
