"""Soft mixtures of experts on a table: every expert runs, and a router weighs their outputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

COLUMNS, CLASSES, EXPERTS = 20, 8, 3


class Mixture(nn.Module):
    """The router is a softmax, or a sigmoid whose weights are then made to sum to one."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.sigmoid = k.skip, k.style == "sigmoid"
        self.norm, self.router = parts.norm(k, k.width), nn.Linear(k.width, EXPERTS, bias=False)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(k.width, k.width), parts.act(k)) for _ in range(EXPERTS)
        )
        self.out, self.drop = nn.Linear(k.width, k.width), parts.dropout(k)

    def branch_ends(self) -> list[nn.Module]:
        return [self.out]

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm(x)
        logits = self.router(h)
        weights = F.normalize(logits.sigmoid(), 1) if self.sigmoid else logits.softmax(1)
        answers = torch.stack([expert(h) for expert in self.experts], 1)
        out = self.drop(self.out((weights[:, :, None] * answers).sum(1)))
        return x + out if self.skip else out


class MixtureOfExperts(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embed = nn.Linear(COLUMNS, k.width)
        self.layers = parts.stack((Mixture(k) for _ in range(k.depth)), k, k.width)
        self.norm, self.head = parts.norm(k, k.width), nn.Linear(k.width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm(self.layers(self.embed(x))))


FAMILY = Family(
    "moe",
    "table_classes",
    MixtureOfExperts,
    Knobs(1, 32, "softmax", "gelu", norm="ln", skip=True),
    common={
        "width": [24, 32],
        "style": ["softmax", "softmax", "sigmoid"],
        "act": knobs.RECTIFIERS,
        "skip": True,
    },
    usual=[
        {
            "depth": [1, 2, 3],
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": ["ln", "rms"],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
        {"depth": [1, 2], "start": knobs.SOUND, "skip": [True, False], "dropout": [0.0, 0.0, 0.1]},
    ],
    bold=[
        {"depth": [3, 5], "skip": False, "act": knobs.ANY_ACT, "start": knobs.SOUND + knobs.SMALL},
        {"depth": [2, 4], "start": knobs.LARGE},
        {"depth": [2, 3], "norm": "ln", "start": ["sd0.001", *knobs.HUGE]},
    ],
    harsh=[
        {
            "depth": [6, 8],
            "skip": False,
            "act": ["relu", "gelu", "sigmoid"],
            "start": ["default", "sd0.02"],
        },
        {"depth": [3, 4], "start": ["he5", "he10", "sd1", "sd3"]},
        {"depth": [5, 6], "skip": False, "norm": ["ln", "bn"], "start": ["he3", "sd1"]},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="held_out",
)
