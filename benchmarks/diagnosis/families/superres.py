"""Super-resolution by a pixel shuffle, after ESPCN's plain layers or RCAN's or RDN's blocks."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

FACTOR = 2


def conv(a: int, b: int) -> nn.Conv2d:
    return nn.Conv2d(a, b, 3, padding=1)


def plain_layer(k: Knobs) -> nn.Sequential:
    return parts.chain(conv(k.width, k.width), parts.norm(k, k.width, 2), parts.act(k))


class ChannelAttentionBlock(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip = k.skip
        self.body = nn.Sequential(*plain_layer(k), conv(k.width, k.width))
        self.attention = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(k.width, k.width // 4, 1),
            nn.ReLU(),
            nn.Conv2d(k.width // 4, k.width, 1),
            nn.Sigmoid(),
        )

    def branch_ends(self) -> list[nn.Module]:
        return [self.body[-1]]

    def forward(self, x: Tensor) -> Tensor:
        out = self.body(x)
        out = out * self.attention(out)
        return x + out if self.skip else out


class ResidualDenseBlock(nn.Module):
    """The branch is scaled by 0.2, as in ESRGAN."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, growth = k.skip, k.width // 2
        self.layers = nn.ModuleList(
            parts.chain(conv(k.width + i * growth, growth), parts.norm(k, growth, 2), parts.act(k))
            for i in range(2)
        )
        self.fuse = nn.Conv2d(k.width + 2 * growth, k.width, 1)

    def branch_ends(self) -> list[nn.Module]:
        return [self.fuse]

    def forward(self, x: Tensor) -> Tensor:
        features = x
        for layer in self.layers:
            features = torch.cat([features, layer(features)], 1)
        out = self.fuse(features)
        return x + 0.2 * out if self.skip else out


BLOCKS = {"espcn": plain_layer, "rcan": ChannelAttentionBlock, "rdn": ResidualDenseBlock}


class Upscaler(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        plain = k.style == "espcn"
        self.long_skip = k.skip and not plain
        self.stem = parts.chain(conv(1, k.width), parts.act(k) if plain else nn.Identity())
        self.body = parts.stack((BLOCKS[k.style](k) for _ in range(k.depth)), k, k.width, 2)
        self.head, self.shuffle = conv(k.width, FACTOR**2), nn.PixelShuffle(FACTOR)

    def forward(self, x: Tensor) -> Tensor:
        shallow = self.stem(x)
        deep = self.body(shallow)
        return self.shuffle(self.head(shallow + deep if self.long_skip else deep))


FAMILY = Family(
    "superres",
    "upscaling",
    Upscaler,
    Knobs(1, 16, "rcan", skip=True),
    common={
        "width": [12, 16],
        "style": ["rcan", "rdn"],
        "act": ["relu", "relu", "leaky", "gelu"],
        "scale": ["std", "std", "unit"],
        "skip": True,
    },
    usual=[
        {
            "depth": [1, 2, 3],
            "style": "espcn",
            "act": ["tanh", "relu"],
            "start": knobs.SOUND,
            "skip": False,
        },
        {"depth": [1, 2, 3], "start": ["default", "default", "he0.1", "xavier"]},
        {
            "depth": [1, 2],
            "start": knobs.SOUND,
            "norm": ["none", "none", "bn"],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [3, 4], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [4, 7], "style": "espcn", "start": knobs.SMALL, "skip": False},
        {"depth": [2, 3], "start": knobs.LARGE, "norm": ["none", "bn"]},
    ],
    harsh=[
        {"depth": [4, 5], "width": 12, "skip": False, "start": ["default", "sd0.02", "he0.1"]},
        {"depth": [2, 3], "start": ["he3", "he5", "sd1"]},
        {
            "depth": [10, 14],
            "width": 12,
            "style": "espcn",
            "act": ["relu", "sigmoid"],
            "start": ["default", "sd0.01", "he2"],
            "skip": False,
        },
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
