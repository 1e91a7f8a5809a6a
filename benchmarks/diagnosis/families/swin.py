"""Two stages on a grid of patches, mixed by attention in shifted windows or by pooling alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

HEADS = 2


def windows(x: Tensor) -> Tensor:
    """From (batch, rows, columns, width) to windows of 2 by 2: (batch, rows, columns, 4, width)."""
    return x.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3, 4)


class WindowAttention(nn.Module):
    """Shifted windows wrap around the image's edges."""

    def __init__(self, width: int, shift: int) -> None:
        super().__init__()
        self.shift = shift
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.position_table = nn.Parameter(0.02 * torch.randn(HEADS, 4, 4))

    def forward(self, x: Tensor) -> Tensor:
        tiles = windows(x.roll((-self.shift, -self.shift), (1, 2)))
        q, k, v = self.qkv(tiles.flatten(0, 2)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.mT * q.shape[-1] ** -0.5 + self.position_table).softmax(-1)
        out = self.proj((weights @ v).transpose(1, 2).reshape(tiles.shape))
        out = out.unflatten(3, (2, 2)).transpose(2, 3).reshape(x.shape)
        return out.roll((self.shift, self.shift), (1, 2))


class Pooling(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        pooled = F.avg_pool2d(x.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False)
        return pooled.permute(0, 2, 3, 1) - x


class Block(nn.Module):
    def __init__(self, k: Knobs, shift: int) -> None:
        super().__init__()
        self.skip, self.post = k.skip, k.place == "post"
        self.mixer = Pooling() if k.style == "pool" else WindowAttention(k.width, shift)
        self.mlp = parts.chain(
            nn.Linear(k.width, 2 * k.width), parts.act(k), nn.Linear(2 * k.width, k.width)
        )
        self.norms = nn.ModuleList(parts.norm(k, k.width) for _ in range(2))
        self.ends = nn.ModuleList(
            parts.chain(parts.dropout(k), parts.branch_scale(k, k.width)) for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        for branch, norm, end in zip((self.mixer, self.mlp), self.norms, self.ends, strict=True):
            # Swin V2 moves the norm to the end of the branch, still before the sum.
            out = end(norm(branch(x)) if self.post else branch(norm(x)))
            x = x + out if self.skip else out
        return x


class Swin(nn.Module):
    """`depth` counts the blocks of both stages."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        early = k.depth // 2
        self.patches, self.patch_norm = nn.Conv2d(1, k.width, 5, 3), parts.norm(k, k.width)
        self.fine = parts.stack((Block(k, i % 2) for i in range(early)), k, k.width)
        self.merge = parts.chain(
            parts.norm(k, 4 * k.width), nn.Linear(4 * k.width, k.width, bias=False)
        )
        self.coarse = nn.Sequential(*(Block(k, 0) for _ in range(k.depth - early)))
        self.norm, self.head = parts.norm(k, k.width), nn.Linear(k.width, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.fine(self.patch_norm(self.patches(x).permute(0, 2, 3, 1)))
        x = self.coarse(self.merge(windows(x).flatten(3)))
        return self.head(self.norm(x).mean((1, 2)))


FAMILY = Family(
    "swin",
    "few_images",
    Swin,
    Knobs(2, 24, "window", "gelu", norm="ln", place="pre", skip=True),
    common={
        "width": [16, 24],
        "style": ["pool", "window", "window"],
        "act": "gelu",
        "norm": "ln",
        "place": ["pre", "pre", "post"],
        "skip": True,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {"depth": [2, 3, 4], "start": ["sd0.02", "sd0.02", "default"], "dropout": [0.0, 0.0, 0.1]},
        {"depth": [2, 3], "start": knobs.SOUND, "quirk": [*knobs.HEADS, "layerscale", "rezero"]},
    ],
    bold=[
        {"depth": [2, 4], "norm": "none", "start": ["default", "he", *knobs.LARGE]},
        {"depth": [2, 4], "skip": False, "start": [*knobs.SOUND, "sd0.02"]},
        {"depth": [2, 4], "start": ["sd0.001", *knobs.LARGE, *knobs.HUGE]},
    ],
    harsh=[
        {"depth": [4, 6], "norm": "none", "skip": False, "start": ["default", "sd0.02"]},
        {"depth": [3, 5], "norm": "none", "start": ["he3", "sd1"]},
        {"depth": [6, 7], "skip": False, "start": ["default", "he", "he3"]},
    ],
    more="huhuhhuhuhhuhuh",
    mistakes=knobs.MISTAKES,
)
