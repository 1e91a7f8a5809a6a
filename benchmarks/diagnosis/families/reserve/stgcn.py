"""Traffic forecasts from convolutions over time, gated or plain, and over a graph of roads."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import roads

STEPS = 6


class Block(nn.Module):
    """Features come as (batch, channels, time, sensors). The `adaptive` style learns its graph."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, gated = k.skip, k.style != "plain"
        self.register_buffer("links", torch.from_numpy(roads()).float())
        self.places = None
        if k.style == "adaptive":
            self.places = nn.Parameter(torch.randn(2, len(self.links), 4))
        self.temporal = nn.Conv2d(k.width, (1 + gated) * k.width, (3, 1), padding=(1, 0))
        self.gate = nn.GLU(1) if gated else parts.act(k)
        self.spatial = nn.Conv2d(2 * k.width, k.width, 1)
        self.norm, self.act = parts.norm(k, k.width, 2), parts.act(k)

    def forward(self, x: Tensor) -> Tensor:
        links = self.links
        if self.places is not None:
            links = links + F.relu(self.places[0] @ self.places[1].T).softmax(1)
        out = self.gate(self.temporal(x))
        out = self.act(self.spatial(torch.cat([out, out @ links.T], 1)))
        return self.norm(x + out if self.skip else out)


class STGCN(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embed = nn.Conv2d(1, k.width, 1)
        self.blocks = parts.stack((Block(k) for _ in range(k.depth)), k, k.width, 2)
        self.summary = nn.Sequential(nn.Linear(STEPS * k.width, 2 * k.width), parts.act(k))
        self.head = nn.Linear(2 * k.width, 1)

    def forward(self, x: Tensor) -> Tensor:
        histories = self.blocks(self.embed(x)).flatten(1, 2).mT
        return self.head(self.summary(histories)).squeeze(2)


FAMILY = Family(
    "stgcn",
    "traffic",
    STGCN,
    Knobs(1, 8, "gated", norm="bn", skip=True),
    common={"width": [8, 12], "style": ["gated", "gated", "adaptive", "plain"], "skip": True},
    usual=[
        {"depth": [1, 2], "norm": ["bn", "ln"], "start": ["default", "default", "xavier"]},
        {
            "depth": 1,
            "norm": ["bn", "none"],
            "act": knobs.RECTIFIERS,
            "start": knobs.SOUND,
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {"depth": [2, 3], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [1, 2], "start": knobs.SMALL, "skip": [True, False]},
        {"depth": [1, 2], "start": knobs.LARGE, "norm": ["none", "bn"]},
    ],
    harsh=[
        {"depth": [4, 5], "width": 8, "skip": False, "start": ["default", "sd0.02"]},
        {"depth": [2, 3], "width": 8, "start": knobs.HUGE},
        {"depth": 3, "width": 8, "act": "sigmoid", "start": knobs.SOUND, "skip": False},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh" + 10 * "h",
    split="reserve",
)
