"""Message passing on a fixed graph, to classify its nodes: GCN, GraphSAGE and GIN."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import adjacency


class Layer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.k = k
        links = adjacency()
        self.register_buffer("links", links if k.style == "gin" else links / links.sum(1, True))
        self.linear = nn.Linear(k.width * (2 if k.style == "sage" else 1), k.width)
        if k.style == "gin":
            self.linear = nn.Sequential(self.linear, parts.act(k), nn.Linear(k.width, k.width))
        self.norm = parts.norm(k, k.width)
        self.finish = parts.chain(parts.act(k), parts.dropout(k), parts.branch_scale(k, k.width))

    def forward(self, x: Tensor) -> Tensor:
        heard = self.links @ x
        out = self.linear(torch.cat([x, heard], -1) if self.k.style == "sage" else heard)
        out = self.finish(self.norm(out.flatten(0, 1)).view_as(out))
        return x + out if self.k.skip else out


class GraphNet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embed = nn.Linear(8, k.width)
        self.layers = parts.stack((Layer(k) for _ in range(k.depth)), k, k.width)
        self.head = nn.Linear(k.width, 6)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(self.embed(x)))


FAMILY = Family(
    "graph",
    "node_classes",
    GraphNet,
    Knobs(2, 32, "sage"),
    common={"width": [24, 32], "style": ["gcn", "sage", "gin"], "act": knobs.RECTIFIERS},
    usual=[
        {
            "depth": [2, 3, 4],
            "start": knobs.SOUND,
            "norm": ["none", "none", "bn", "ln"],
            "dropout": [0.0, 0.2],
            "quirk": knobs.HEADS,
        },
        {
            "depth": [4, 8, 14],
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": ["bn", "ln"],
            "skip": True,
            "quirk": ["", "", "", "rezero", "layerscale"],
        },
    ],
    bold=[
        {"depth": [12, 18, 28], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [6, 10, 16], "act": knobs.ANY_ACT, "start": knobs.SMALL + knobs.LARGE},
        {"depth": [8, 16, 24], "start": ["he", *knobs.LARGE], "skip": True},
        {"depth": [16, 24], "start": knobs.SOUND, "norm": ["bn", "ln"]},
    ],
    harsh=[
        {"depth": [18, 24, 32], "act": knobs.ANY_ACT},
        {"depth": [12, 20], "start": ["he2", "he3"], "skip": [True, False]},
        {"depth": [32, 48], "start": ["default", "he"], "norm": ["bn", "ln"]},
    ],
    more="huhuhuhbhuhuhuh",
    mistakes=knobs.MISTAKES,
)
