"""Spatial transformers: a small network picks an affine view of the image for a classifier."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

CLASSES, VIEW = 10, 8


class Transformer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.starts_at_identity = k.style == "identity"
        self.localise = nn.Sequential(
            nn.Conv2d(1, 4, 3, 2), parts.act(k), nn.Flatten(), nn.Linear(64, 16), parts.act(k)
        )
        self.affine = nn.Linear(16, 6)

    def restart(self) -> None:
        if self.starts_at_identity:
            self.affine.weight.zero_()
            self.affine.bias.copy_(torch.eye(2, 3).flatten())

    def forward(self, x: Tensor) -> Tensor:
        theta = self.affine(self.localise(x)).view(-1, 2, 3)
        grid = F.affine_grid(theta, [len(x), 1, VIEW, VIEW], align_corners=False)
        return F.grid_sample(x, grid, align_corners=False)


class SpatialTransformerNet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.view = Transformer(k)
        layers = [
            parts.chain(
                nn.Conv2d(k.width if i else 1, k.width, 3, 1 if i else 2, 1),
                parts.norm(k, k.width, 2),
                parts.act(k),
            )
            for i in range(k.depth)
        ]
        self.features = parts.stack(layers, k, k.width, 2)
        self.dense = parts.chain(nn.Linear(16 * k.width, 48), parts.act(k), parts.dropout(k))
        self.head = nn.Linear(48, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.dense(self.features(self.view(x)).flatten(1)))


FAMILY = Family(
    "stn",
    "shifted_images",
    SpatialTransformerNet,
    Knobs(1, 8, "identity", norm="bn"),
    common={
        "width": [8, 12],
        "style": "identity",
        "act": knobs.RECTIFIERS,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {"depth": [1, 2], "start": knobs.SOUND, "dropout": [0.0, 0.0, 0.1]},
        {"depth": [1, 2], "norm": ["bn", "bn", "gn"], "start": knobs.SOUND, "quirk": knobs.HEADS},
    ],
    bold=[
        {
            "depth": [2, 4],
            "act": knobs.ANY_ACT,
            "start": knobs.SOUND,
            "style": ["identity", "random"],
        },
        {"depth": [1, 2], "start": knobs.SMALL, "norm": ["none", "bn"]},
        {"depth": [1, 2], "start": knobs.LARGE, "norm": ["none", "bn"]},
    ],
    harsh=[
        {"depth": [6, 8], "width": 8, "start": ["default", "sd0.02"]},
        {"depth": [2, 3], "start": knobs.HUGE},
        {"depth": [1, 2], "style": "random", "start": ["default", "he", "sd0.02"]},
    ],
    mistakes=[*knobs.MISTAKES, {"style": "random"}],
    more="huhuhhuhuhuuhuh" + 10 * "h",
    split="reserve",
)
