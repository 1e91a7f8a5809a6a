"""Gated denoisers: NAFNet's blocks with no activation, or Restormer's attention over channels."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class ChannelNorm(nn.Module):
    """Normalises each pixel over its channels."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.norm = parts.norm(k, k.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def expand(width: int, factor: int, bias: bool) -> nn.Sequential:
    wide = factor * width
    return nn.Sequential(
        nn.Conv2d(width, wide, 1, bias=bias), nn.Conv2d(wide, wide, 3, 1, 1, groups=wide, bias=bias)
    )


def simple_gate(x: Tensor) -> Tensor:
    first, second = x.chunk(2, 1)
    return first * second


class NAFBlock(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.norm1, self.norm2 = k.skip, ChannelNorm(k), ChannelNorm(k)
        self.expand = expand(k.width, 2, bias=True)
        self.attend, self.project = nn.Conv2d(k.width, k.width, 1), nn.Conv2d(k.width, k.width, 1)
        self.up, self.down = nn.Conv2d(k.width, 2 * k.width, 1), nn.Conv2d(k.width, k.width, 1)
        # The published block scales both branches, from zero.
        scaled = k.skip and k.style == "naf"
        self.beta, self.gamma = (
            parts.Scale(0.0, (k.width, 1, 1)) if scaled else nn.Identity() for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        h = simple_gate(self.expand(self.norm1(x)))
        out = self.beta(self.project(h * self.attend(h.mean((2, 3), keepdim=True))))
        x = x + out if self.skip else out
        out = self.gamma(self.down(simple_gate(self.up(self.norm2(x)))))
        return x + out if self.skip else out


class RestormerBlock(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.norm1, self.norm2 = k.skip, ChannelNorm(k), ChannelNorm(k)
        self.qkv, self.temperature = expand(k.width, 3, bias=False), nn.Parameter(torch.ones(1))
        self.project = nn.Conv2d(k.width, k.width, 1, bias=False)
        self.up, self.act = expand(k.width, 2, bias=False), parts.act(k)
        self.down = nn.Conv2d(k.width, k.width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).flatten(2).chunk(3, 1)
        scores = F.normalize(q, dim=2) @ F.normalize(k, dim=2).mT * self.temperature
        out = self.project((scores.softmax(2) @ v).reshape(x.shape))
        x = x + out if self.skip else out
        gate, value = self.up(self.norm2(x)).chunk(2, 1)
        out = self.down(self.act(gate) * value)
        return x + out if self.skip else out


class Restorer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        block = RestormerBlock if k.style == "restormer" else NAFBlock
        self.intro = nn.Conv2d(1, k.width, 3, 1, 1)
        self.blocks = parts.stack((block(k) for _ in range(k.depth)), k, k.width, 2)
        self.head = nn.Conv2d(k.width, 1, 3, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.head(self.blocks(self.intro(x)))


FAMILY = Family(
    "nafnet",
    "heavy_denoising",
    Restorer,
    Knobs(1, 12, "naf", "gelu", norm="ln", skip=True),
    common={
        "width": [8, 12],
        "style": ["naf", "naf", "unscaled", "restormer", "restormer"],
        "act": "gelu",
        "norm": "ln",
        "skip": True,
    },
    usual=[
        {"depth": [1, 1, 2], "start": ["default", "default", "sd0.02"]},
        {"depth": 1, "start": knobs.SOUND, "norm": ["ln", "ln", "rms"], "quirk": knobs.HEADS},
    ],
    bold=[
        {"depth": [1, 2], "norm": "none", "start": knobs.SOUND},
        {"depth": [1, 2], "start": knobs.SMALL, "skip": [True, False]},
        {"depth": [1, 2], "start": knobs.LARGE},
    ],
    harsh=[
        {"depth": [1, 2], "skip": False, "norm": ["ln", "none"], "start": ["default", "sd0.02"]},
        {"depth": [1, 2], "norm": "none", "start": ["he", "he1.5", "he2"]},
        {"depth": [1, 2], "start": ["he2", "he3", "sd1"]},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
