"""Attention over a set of points: a Perceiver's latents, or a Set Transformer that pools last."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

HEADS, LATENTS = 2, 4


class AttentionBlock(nn.Module):
    """Queries attend to a context, or to themselves, and then pass a feed-forward layer."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.k = k
        self.attention = nn.MultiheadAttention(k.width, HEADS, k.dropout, batch_first=True)
        self.feed = nn.Sequential(
            nn.Linear(k.width, k.width), parts.act(k), nn.Linear(k.width, k.width)
        )
        self.first_norm, self.second_norm = parts.norm(k, k.width), parts.norm(k, k.width)
        self.scale = parts.branch_scale(k, k.width)

    def branch_ends(self) -> list[nn.Module]:
        return [self.attention.out_proj, self.feed[2]]

    def join(self, x: Tensor, branch: Tensor) -> Tensor:
        return x + self.scale(branch) if self.k.skip else branch

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        before = self.k.place == "pre"
        query = self.first_norm(x) if before else x
        context = query if context is None else context
        x = self.join(x, self.attention(query, context, context, need_weights=False)[0])
        if before:
            return self.join(x, self.feed(self.second_norm(x)))
        x = self.first_norm(x)
        return self.second_norm(self.join(x, self.feed(x)))


class SetNet(nn.Module):
    """`depth` counts the blocks of self-attention."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.pools_first = k.style == "perceiver"
        self.embed = nn.Sequential(nn.Linear(2, k.width), parts.act(k), nn.Linear(k.width, k.width))
        self.latents = nn.Parameter(
            0.02 * torch.randn(1, LATENTS if self.pools_first else 1, k.width)
        )
        self.pool = AttentionBlock(k)
        self.blocks = parts.stack((AttentionBlock(k) for _ in range(k.depth)), k, k.width)
        self.norm = parts.norm(k, k.width) if k.place == "pre" else nn.Identity()
        self.head = nn.Linear(k.width, 4)

    def forward(self, points: Tensor) -> Tensor:
        x, latents = self.embed(points), self.latents.expand(len(points), -1, -1)
        x = (
            self.blocks(self.pool(latents, x))
            if self.pools_first
            else self.pool(latents, self.blocks(x))
        )
        return self.head(self.norm(x).mean(1))


FAMILY = Family(
    "perceiver",
    "point_sets",
    SetNet,
    Knobs(1, 24, "perceiver", "gelu", norm="ln", place="pre", skip=True),
    common={
        "width": [24, 32],
        "style": ["perceiver", "set"],
        "act": ["gelu", "relu"],
        "norm": "ln",
        "place": ["pre", "pre", "post"],
        "skip": True,
    },
    usual=[
        {"depth": [1, 2, 3, 4], "start": [*knobs.SOUND, "sd0.02"], "quirk": knobs.BRANCHES},
        {
            "depth": [1, 2],
            "start": ["default", "xavier"],
            "norm": ["ln", "rms", "none"],
            "dropout": [0.0, 0.1],
        },
    ],
    bold=[
        {"depth": [4, 6, 8], "place": "post", "start": ["he", *knobs.LARGE]},
        {"depth": [2, 3, 5], "norm": "none", "start": ["he", *knobs.LARGE]},
        {
            "depth": [2, 4, 6],
            "skip": False,
            "norm": ["ln", "none"],
            "start": ["default", "xavier", "sd0.02"],
        },
        {"depth": [2, 3], "start": ["sd0.001", *knobs.HUGE]},
    ],
    more="uubuuubuumuubub",
    mistakes=knobs.MISTAKES,
)
