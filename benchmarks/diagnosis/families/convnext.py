"""ConvNeXt blocks: plain, with V2's global response norm, or with squeeze and excitation."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class ResponseNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma, self.beta = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        energy = torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True)
        return self.gamma * x * energy / (energy.mean(-1, keepdim=True) + 1e-6) + self.beta + x


class Excitation(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduce, self.expand = nn.Linear(width, width // 4), nn.Linear(width // 4, width)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.expand(F.relu(self.reduce(x.mean((1, 2), keepdim=True)))).sigmoid()


class Block(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip = k.skip
        self.depthwise = nn.Conv2d(k.width, k.width, 3, padding=1, groups=k.width)
        self.norm, self.up, self.act = (
            parts.norm(k, k.width),
            nn.Linear(k.width, 2 * k.width),
            parts.act(k),
        )
        self.weigh = {"v1": nn.Identity, "v2": ResponseNorm, "se": Excitation}[k.style](2 * k.width)
        self.down = nn.Linear(2 * k.width, k.width)
        self.finish = parts.chain(parts.branch_scale(k, k.width), parts.dropout(k))

    def branch_ends(self) -> list[nn.Module]:
        return [self.down]

    def forward(self, x: Tensor) -> Tensor:
        out = self.norm(self.depthwise(x).permute(0, 2, 3, 1))
        out = self.finish(self.down(self.weigh(self.act(self.up(out))))).permute(0, 3, 1, 2)
        return x + out if self.skip else out


class ConvNeXt(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.stem, self.stem_norm = nn.Conv2d(1, k.width, 5, 2), parts.norm(k, k.width)
        self.blocks = parts.stack((Block(k) for _ in range(k.depth)), k, k.width, 2)
        self.norm, self.head = parts.norm(k, k.width), nn.Linear(k.width, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem_norm(self.stem(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return self.head(self.norm(self.blocks(x).mean((2, 3))))


FAMILY = Family(
    "convnext",
    "few_small_images",
    ConvNeXt,
    Knobs(2, 24, "v1", "gelu", norm="ln", skip=True),
    common={
        "width": [24, 32],
        "style": ["v1", "v1", "v2", "se"],
        "act": ["gelu", "gelu", "relu", "silu"],
        "norm": "ln",
        "skip": True,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {"depth": [2, 3, 4, 6], "start": ["sd0.02", "default"], "quirk": ["", "layerscale"]},
        {"depth": [2, 3, 4], "start": knobs.SOUND, "dropout": [0.0, 0.1], "quirk": knobs.BRANCHES},
    ],
    bold=[
        {"depth": [4, 6, 8], "norm": "none", "start": ["he", *knobs.LARGE]},
        {
            "depth": [4, 6, 10],
            "norm": "none",
            "skip": False,
            "start": ["default", "xavier", "sd0.02"],
        },
        {"depth": [4, 8, 12], "skip": False, "start": [*knobs.SOUND, "sd0.02", "he3"]},
        {"depth": [3, 5], "start": ["sd0.001", *knobs.HUGE]},
    ],
    harsh=[
        {"depth": [10, 14], "skip": False, "start": knobs.SOUND},
        {"depth": [6, 8], "norm": "none", "skip": False, "start": ["default", "xavier", "he2"]},
        {"depth": [8, 12], "norm": "none", "start": ["he5", "he10", "sd1"]},
    ],
    more="huhuhuhuhuhuhuh",
    mistakes=knobs.MISTAKES,
)
