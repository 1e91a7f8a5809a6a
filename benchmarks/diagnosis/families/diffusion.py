"""Diffusion denoisers of a point, told the time by a sum, by FiLM or by DiT's gated modulation."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

COLUMNS, FREQUENCIES = 6, 8


class Block(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.style, self.skip = k.style, k.skip
        self.norm = parts.norm(k, k.width)
        self.condition = nn.Linear(k.width, {"add": 1, "film": 2, "adaln": 3}[k.style] * k.width)
        self.mlp = parts.chain(
            nn.Linear(k.width, k.width), parts.act(k), parts.dropout(k), nn.Linear(k.width, k.width)
        )

    def branch_ends(self) -> list[nn.Module]:
        return [self.condition if self.style == "adaln" else self.mlp[-1]]

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        h, condition = self.norm(x), self.condition(time)
        if self.style == "add":
            out = self.mlp(h + condition)
        else:
            shift, scale, *gate = condition.split(x.shape[1], 1)
            out = self.mlp(h * (1 + scale) + shift)
            if gate:
                out = gate[0] * out
        return x + out if self.skip else out


class NoisePredictor(nn.Module):
    """The input's last column is the time."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(-0.5, 1.5, FREQUENCIES))
        self.time = nn.Sequential(nn.Linear(2 * FREQUENCIES, k.width), nn.SiLU())
        self.embed = parts.chain(nn.Linear(COLUMNS, k.width), parts.neck(k, k.width))
        self.blocks = nn.ModuleList(Block(k) for _ in range(k.depth))
        self.norm, self.head = parts.norm(k, k.width), nn.Linear(k.width, COLUMNS)

    def forward(self, x: Tensor) -> Tensor:
        angles = x[:, COLUMNS:] * self.frequencies
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        h = self.embed(x[:, :COLUMNS])
        for block in self.blocks:
            h = block(h, time)
        return self.head(self.norm(h))


FAMILY = Family(
    "diffusion",
    "added_noise",
    NoisePredictor,
    Knobs(2, 32, "film", "silu", skip=True),
    common={
        "width": [32, 48],
        "style": ["add", "film", "adaln"],
        "act": ["silu", "silu", "gelu", "relu"],
        "skip": True,
    },
    usual=[
        {"depth": [1, 2, 3], "start": ["default", "default", "xavier"], "quirk": knobs.HEADS},
        {
            "depth": [2, 3],
            "style": "adaln",
            "norm": "ln",
            "start": ["xavier", "sd0.02"],
            "quirk": "zero_branch",
        },
        {"depth": [1, 2], "norm": ["ln", "gn"], "start": knobs.SOUND, "dropout": [0.0, 0.0, 0.1]},
    ],
    bold=[
        {"depth": [2, 4], "skip": False, "norm": ["none", "ln"], "start": knobs.SOUND},
        {"depth": [2, 4], "start": ["he", "he1.5", *knobs.SMALL]},
        {"depth": [2, 3], "norm": "ln", "act": knobs.ANY_ACT, "start": knobs.LARGE},
    ],
    harsh=[
        {"depth": [6, 8], "skip": False, "start": ["default", "sd0.02"]},
        {"depth": [3, 4], "start": ["he1.5", "he2", "sd0.5"]},
        {"depth": [3, 5], "skip": False, "norm": ["ln", "bn"], "start": ["he", "he3"]},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="held_out",
)
