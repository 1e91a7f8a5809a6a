"""MLP-Mixer and gMLP on patches of an image."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

PATCHES = 4


def perceptron(k: Knobs, size: int) -> nn.Sequential:
    return parts.chain(
        nn.Linear(size, 2 * size), parts.act(k), parts.dropout(k), nn.Linear(2 * size, size)
    )


class MixerBlock(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip = k.skip
        self.norm1, self.across = parts.norm(k, k.width), perceptron(k, PATCHES)
        self.norm2, self.within = parts.norm(k, k.width), perceptron(k, k.width)
        self.scale = parts.branch_scale(k, k.width)

    def branch_ends(self) -> list[nn.Module]:
        return [self.across[-1], self.within[-1]]

    def forward(self, x: Tensor) -> Tensor:
        out = self.across(self.norm1(x).mT).mT
        x = x + self.scale(out) if self.skip else out
        out = self.within(self.norm2(x))
        return x + self.scale(out) if self.skip else out


class GatedBlock(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.k = k
        self.norm = parts.norm(k, k.width)
        self.expand = nn.Sequential(nn.Linear(k.width, 2 * k.width), parts.act(k))
        self.gate_norm, self.spatial = parts.norm(k, k.width), nn.Linear(PATCHES, PATCHES)
        self.project = nn.Linear(k.width, k.width)
        self.scale = parts.branch_scale(k, k.width)

    def restart(self) -> None:
        """As published, the spatial gate starts open."""
        if self.k.start in knobs.SOUND:
            self.spatial.weight.uniform_(-1e-3, 1e-3)
            self.spatial.bias.fill_(1.0)

    def branch_ends(self) -> list[nn.Module]:
        return [self.project]

    def forward(self, x: Tensor) -> Tensor:
        u, v = self.expand(self.norm(x)).chunk(2, -1)
        out = self.project(u * self.spatial(self.gate_norm(v).mT).mT)
        return x + self.scale(out) if self.k.skip else out


class Mixer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        block = GatedBlock if k.style == "gmlp" else MixerBlock
        self.embed = nn.Conv2d(1, k.width, 7, 7)
        self.blocks = parts.stack((block(k) for _ in range(k.depth)), k, k.width)
        self.norm = parts.norm(k, k.width)
        self.head = nn.Linear(k.width, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(self.embed(x).flatten(2).mT)
        return self.head(self.norm(x).mean(1))


FAMILY = Family(
    "mixer",
    "images",
    Mixer,
    Knobs(2, 24, "mixer", "gelu", norm="ln", skip=True),
    common={
        "width": [24, 32],
        "style": ["mixer", "gmlp"],
        "act": ["gelu", "gelu", "relu", "silu"],
        "norm": ["ln", "ln", "rms"],
        "skip": True,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {"depth": [2, 3, 4, 6, 8, 12], "start": [*knobs.SOUND, "sd0.02"], "quirk": knobs.BRANCHES},
        {"depth": [2, 4], "start": knobs.SOUND, "dropout": [0.0, 0.1]},
    ],
    bold=[
        {"depth": [4, 8, 12], "norm": "none", "start": ["xavier", "he", *knobs.LARGE]},
        {"depth": [4, 8, 12], "skip": False, "start": [*knobs.SOUND, "sd0.02"]},
        {"depth": [3, 6, 10], "skip": False, "norm": "none", "start": knobs.SOUND + knobs.SMALL},
        {"depth": [4, 8], "start": ["sd0.001", *knobs.HUGE]},
    ],
    harsh=[
        {"depth": [6, 10], "norm": "none", "start": ["he2", "he3", "sd0.5"]},
        {
            "depth": [8, 12, 16],
            "skip": False,
            "norm": "none",
            "start": ["default", "xavier", "sd0.02"],
        },
        {"depth": [16, 24], "skip": False, "start": ["default", "he", "sd0.02"]},
    ],
    more="huhhuhhuhhuhhuh",
    mistakes=[*knobs.MISTAKES, {"skip": False}],
)
