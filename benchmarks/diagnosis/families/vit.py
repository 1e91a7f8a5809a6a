"""Vision transformers, from stock encoder layers or from nn.MultiheadAttention."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class Block(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.k = k
        self.norm1 = parts.norm(k, k.width)
        self.attn = nn.MultiheadAttention(k.width, 2, batch_first=True)
        self.scale1 = parts.branch_scale(k, k.width)
        self.norm2 = parts.norm(k, k.width)
        self.mlp = parts.chain(
            nn.Linear(k.width, 2 * k.width),
            parts.act(k),
            nn.Linear(2 * k.width, k.width),
            parts.dropout(k),
        )
        self.scale2 = parts.branch_scale(k, k.width)

    def branch_ends(self) -> list[nn.Module]:
        return [self.attn.out_proj, self.mlp[2]]

    def attend(self, x: Tensor) -> Tensor:
        return self.attn(x, x, x, need_weights=False)[0]

    def join(self, x: Tensor, branch: Tensor) -> Tensor:
        return x + branch if self.k.skip else branch

    def forward(self, x: Tensor) -> Tensor:
        if self.k.place == "post":
            x = self.norm1(self.join(x, self.scale1(self.attend(x))))
            return self.norm2(self.join(x, self.scale2(self.mlp(x))))
        x = self.join(x, self.scale1(self.attend(self.norm1(x))))
        return self.join(x, self.scale2(self.mlp(self.norm2(x))))


def block(k: Knobs) -> nn.Module:
    if k.style == "mha":
        return Block(k)
    return nn.TransformerEncoderLayer(
        k.width, 2, 2 * k.width, k.dropout, k.act, batch_first=True, norm_first=k.place == "pre"
    )


class ViT(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, k.width, 7, 7)
        self.cls = nn.Parameter(torch.zeros(1, 1, k.width)) if k.style == "stock" else None
        self.position = nn.Parameter(0.02 * torch.randn(4 if self.cls is None else 5, k.width))
        self.blocks = parts.stack((block(k) for _ in range(k.depth)), k, k.width)
        self.norm = parts.norm(k, k.width) if k.place == "pre" else nn.Identity()
        self.head = nn.Linear(k.width, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2)
        if self.cls is not None:
            x = torch.cat([self.cls.expand(len(x), -1, -1), x], 1)
        x = self.norm(self.blocks(x + self.position))
        return self.head(x.mean(1) if self.cls is None else x[:, 0])


FAMILY = Family(
    "vit",
    "images",
    ViT,
    Knobs(2, 24, "mha", "gelu", norm="ln", place="pre", skip=True),
    common={
        "width": [16, 24],
        "style": "mha",
        "act": ["gelu", "relu"],
        "norm": "ln",
        "place": ["pre", "pre", "post"],
        "skip": True,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [1, 2, 3, 4],
            "width": [24, 32],
            "style": "stock",
            "dropout": [0.0, 0.0, 0.1],
            "start": ["default", "xavier", "sd0.02"],
            "quirk": knobs.HEADS,
        },
        {
            "depth": [2, 3, 4, 6, 8],
            "start": ["default", "xavier", "sd0.02"],
            "norm": ["ln", "ln", "rms"],
            "quirk": knobs.BRANCHES,
        },
    ],
    bold=[
        {"depth": [4, 6, 10], "style": ["stock", "mha"], "place": "post", "start": knobs.LARGE},
        {"depth": [3, 5, 8], "norm": "none", "start": ["he", *knobs.LARGE]},
        {
            "depth": [3, 5, 8],
            "skip": False,
            "norm": ["ln", "ln", "none"],
            "start": ["default", "xavier", "sd0.02"],
        },
        {"depth": [3, 6], "start": ["sd0.001", *knobs.HUGE]},
    ],
    harsh=[
        {
            "depth": [8, 12],
            "style": ["stock", "mha"],
            "place": "post",
            "start": ["he3", "he5", "sd1"],
        },
        {"depth": [6, 10], "norm": "none", "start": ["he1.5", "he2", "sd0.5"]},
        {
            "depth": [8, 12, 16],
            "skip": False,
            "norm": ["ln", "none"],
            "start": ["default", "sd0.02"],
        },
    ],
    more="huhhuhhuhhuhhuh",
    mistakes=[*knobs.MISTAKES, {"style": "mha", "skip": False}],
)
