"""Convolutions that classify padded text: Kim's parallel window sizes, or DPCNN's pyramid."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import LETTERS

WINDOWS, CLASSES = (2, 3, 4), 4


class ParallelWindows(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.features = len(WINDOWS) * k.width
        self.towers = nn.ModuleList(nn.Sequential() for _ in WINDOWS)
        for tower, window in zip(self.towers, WINDOWS, strict=True):
            for _ in range(k.depth):
                conv = nn.Conv1d(k.width, k.width, window, padding=window // 2)
                tower.extend(parts.chain(conv, parts.norm(k, k.width, 1), parts.act(k)))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([tower(x).amax(2) for tower in self.towers], 1)


class PyramidBlock(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.layers = k.skip, nn.Sequential()
        for _ in range(2):
            conv = nn.Conv1d(k.width, k.width, 3, padding=1)
            self.layers.extend(parts.chain(parts.norm(k, k.width, 1), parts.act(k), conv))

    def branch_ends(self) -> list[nn.Module]:
        return [self.layers[-1]]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x) if self.skip else self.layers(x)


class Pyramid(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.features, self.region = k.width, nn.Conv1d(k.width, k.width, 3, padding=1)
        self.blocks = nn.ModuleList(PyramidBlock(k) for _ in range(k.depth))

    def forward(self, x: Tensor) -> Tensor:
        x = self.region(x)
        for block in self.blocks:
            x = F.max_pool1d(block(x), 3, 2, 1)
        return x.amax(2)


class TextCNN(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embed = nn.Embedding(LETTERS, k.width, padding_idx=0)
        self.encoder = ParallelWindows(k) if k.style == "kim" else Pyramid(k)
        self.neck = parts.chain(parts.neck(k, self.encoder.features), parts.dropout(k))
        self.head = nn.Linear(self.encoder.features, CLASSES)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.neck(self.encoder(self.embed(ids).mT)))


FAMILY = Family(
    "textcnn",
    "key_phrases",
    TextCNN,
    Knobs(1, 24, "kim"),
    common={"width": [16, 24], "style": "dpcnn", "act": ["relu", "relu", "relu", "gelu"]},
    usual=[
        {
            "depth": [1, 1, 2],
            "style": "kim",
            "act": ["relu", "relu", "tanh"],
            "start": knobs.SOUND,
            "norm": ["none", "none", "bn"],
            "dropout": [0.0, 0.2, 0.5],
            "quirk": [*knobs.HEADS, "small_embedding"],
        },
        {
            "depth": [1, 2, 3],
            "start": [*knobs.SOUND, "sd0.01"],
            "norm": ["none", "none", "bn"],
            "skip": True,
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [3, 4], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [2, 3], "style": ["kim", "dpcnn"], "start": knobs.SMALL},
        {"depth": [2, 3], "start": knobs.LARGE, "norm": ["none", "bn"], "skip": True},
    ],
    harsh=[
        {"depth": [5, 7], "width": 16, "start": ["default", "sd0.02"]},
        {"depth": [3, 4], "start": ["he3", "he5", "sd1"], "skip": [True, False]},
        {"depth": [3, 4], "style": ["kim", "dpcnn"], "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.WEIGHT_MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
