"""Compact convolutional transformers: convolutions make the tokens, and attention pools them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

TOKENS, HEADS, CLASSES = 16, 2, 10


class EncoderLayer(nn.Module):
    """As in CCT, the second norm is on the stream itself and not on the branch."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.drop = k.skip, parts.dropout(k)
        self.before, self.between = parts.norm(k, k.width), parts.norm(k, k.width)
        self.qkv = nn.Linear(k.width, 3 * k.width, bias=False)
        self.project = nn.Linear(k.width, k.width)
        self.mlp = nn.Sequential(
            nn.Linear(k.width, k.width), parts.act(k), nn.Linear(k.width, k.width)
        )

    def branch_ends(self) -> list[nn.Module]:
        return [self.project, self.mlp[-1]]

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.before(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        out = self.drop(self.project(mixed))
        x = self.between(x + out if self.skip else out)
        out = self.drop(self.mlp(x))
        return x + out if self.skip else out


class CompactTransformer(nn.Module):
    """The style counts the tokeniser's convolutions."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        first = k.width if k.style == "conv1" else 8
        layers = [nn.Conv2d(1, first, 3, 1, 1, bias=False), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        if k.style == "conv2":
            layers += [nn.Conv2d(first, k.width, 3, 1, 1, bias=False), nn.ReLU()]
        self.tokeniser = nn.Sequential(*layers)
        self.positions = nn.Parameter(0.2 * torch.randn(1, TOKENS, k.width))
        self.layers = parts.stack((EncoderLayer(k) for _ in range(k.depth)), k, k.width)
        self.norm, self.pool = parts.norm(k, k.width), nn.Linear(k.width, 1)
        self.head = nn.Linear(k.width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.layers(self.tokeniser(x).flatten(2).mT + self.positions))
        return self.head((self.pool(x).softmax(1) * x).sum(1))


FAMILY = Family(
    "cct",
    "few_small_images",
    CompactTransformer,
    Knobs(1, 24, "conv1", "gelu", norm="ln", skip=True),
    common={
        "width": [16, 24],
        "style": ["conv1", "conv2"],
        "act": ["gelu", "gelu", "relu"],
        "norm": "ln",
        "skip": True,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {"depth": [1, 2], "start": ["default", "sd0.02"], "dropout": [0.0, 0.0, 0.1]},
        {"depth": [1, 1, 2], "start": knobs.SOUND, "quirk": [*knobs.HEADS, "zero_branch"]},
    ],
    bold=[
        {"depth": [2, 3], "width": 16, "norm": "none", "start": knobs.SOUND},
        {"depth": [1, 2], "start": knobs.SMALL, "norm": ["ln", "none"]},
        {"depth": [1, 2], "start": knobs.LARGE},
    ],
    harsh=[
        {
            "depth": [2, 3],
            "width": 16,
            "skip": False,
            "norm": ["ln", "none"],
            "start": ["default", "sd0.02"],
        },
        {"depth": [1, 2], "norm": "none", "start": ["he3", "he5", "sd1"]},
        {"depth": [1, 2], "start": knobs.HUGE},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
