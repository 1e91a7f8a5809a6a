"""Masked convolutions that predict each pixel from those before it: PixelCNN, plain or gated."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

SHADES = 3


class MaskedConv(nn.Conv2d):
    """Sees the rows above and the pixels to the left, and with `centre` the pixel itself."""

    def __init__(self, a: int, b: int, size: int, centre: bool) -> None:
        super().__init__(a, b, size, padding=size // 2)
        seen = torch.arange(size**2) < size**2 // 2 + centre
        self.register_buffer("mask", seen.float().view(size, size))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight * self.mask, self.bias, padding=self.padding)


class Block(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.gated = k.skip, k.style == "gated"
        inner = 2 * k.width if self.gated else k.width
        self.conv, self.norm = MaskedConv(k.width, inner, 3, True), parts.norm(k, inner, 2)
        self.act = None if self.gated else parts.act(k)
        self.out = nn.Conv2d(k.width, k.width, 1) if k.skip else nn.Identity()

    def branch_ends(self) -> list[nn.Module]:
        return [self.out]

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm(self.conv(x))
        if self.gated:
            value, gate = h.chunk(2, 1)
            h = value.tanh() * gate.sigmoid()
        else:
            h = self.act(h)
        return x + self.out(h) if self.skip else h


class PixelCNN(nn.Module):
    """Its only norm is the batch's: a norm over one image would leak the pixels still to come."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.stem = nn.Sequential(MaskedConv(1, k.width, 5, False), parts.act(k))
        self.blocks = parts.stack((Block(k) for _ in range(k.depth)), k, k.width, 2)
        self.head = nn.Conv2d(k.width, SHADES, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(x))).permute(0, 2, 3, 1)


FAMILY = Family(
    "pixelcnn",
    "pixel_levels",
    PixelCNN,
    Knobs(2, 12, "plain", skip=True),
    common={
        "width": [8, 12],
        "style": ["plain", "gated"],
        "act": ["relu", "relu", "elu", "leaky"],
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [1, 2, 3],
            "skip": True,
            "start": knobs.SOUND,
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
        {"depth": [1, 2, 3], "style": "plain", "norm": ["bn", "bn", "none"], "start": knobs.SOUND},
    ],
    bold=[
        {"depth": [4, 6], "width": 8, "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 4], "start": knobs.SMALL, "skip": [True, False]},
        {"depth": [2, 3], "start": knobs.LARGE + knobs.HUGE, "skip": [True, False]},
    ],
    harsh=[
        {"depth": [9, 12], "width": 8, "start": ["default", "sd0.02"]},
        {"depth": [3, 5], "width": 8, "start": ["he5", "he10", "sd3"], "skip": [True, False]},
        {"depth": [6, 8], "width": 8, "style": "plain", "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="held_out",
)
