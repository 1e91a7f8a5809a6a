"""Attention over each node's neighbours, to classify the nodes of a fixed graph: GAT and GATv2."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import adjacency

FEATURES, CLASSES, HEADS = 8, 6, 2


class GraphAttention(nn.Module):
    def __init__(self, k: Knobs, inputs: int) -> None:
        super().__init__()
        self.skip = k.skip and inputs == k.width
        self.register_buffer("unlinked", adjacency() == 0)
        self.source = nn.Linear(inputs, k.width, bias=False)
        self.target = nn.Linear(inputs, k.width, bias=False) if k.style == "v2" else None
        vectors = torch.empty(k.width // HEADS, 1 if k.style == "v2" else 2)
        self.attend = nn.Parameter(
            torch.stack([nn.init.xavier_uniform_(vectors).clone() for _ in range(HEADS)])
        )
        self.bias = nn.Parameter(torch.zeros(k.width))
        self.drop = parts.dropout(k)
        self.finish = parts.chain(parts.norm(k, k.width), parts.act(k))

    def forward(self, x: Tensor) -> Tensor:
        source = self.source(x).unflatten(2, (HEADS, -1)).transpose(1, 2)
        if self.target is None:
            halves = source @ self.attend
            scores = F.leaky_relu(halves[..., :1] + halves[..., 1:].mT, 0.2)
        else:
            target = self.target(x).unflatten(2, (HEADS, -1)).transpose(1, 2)
            edges = F.leaky_relu(target[:, :, :, None] + source[:, :, None], 0.2)
            scores = (edges.flatten(2, 3) @ self.attend).view(edges.shape[:-1])
        weights = self.drop(scores.masked_fill(self.unlinked, -torch.inf).softmax(-1))
        out = self.finish((weights @ source).transpose(1, 2).flatten(2) + self.bias)
        return x + out if self.skip else out


class GAT(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        layers = (GraphAttention(k, k.width if i else FEATURES) for i in range(k.depth))
        self.layers, self.head = parts.stack(layers, k, k.width), nn.Linear(k.width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(x))


FAMILY = Family(
    "gat",
    "node_classes",
    GAT,
    Knobs(2, 16, "v1", "elu", "xavier"),
    common={"width": [12, 16], "style": ["v1", "v1", "v2"], "act": ["elu", "elu", "relu"]},
    usual=[
        {"depth": [1, 2], "start": ["xavier", "xavier", "default"], "dropout": [0.0, 0.1, 0.3]},
        {
            "depth": [2, 3],
            "start": knobs.SOUND,
            "skip": True,
            "norm": ["none", "ln"],
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {"depth": [4, 6], "style": "v1", "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 4], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {"depth": [2, 3], "start": knobs.LARGE + knobs.HUGE, "skip": [True, False]},
    ],
    harsh=[
        {"depth": [8, 10], "style": "v1", "act": ["relu", "gelu"], "start": ["default", "sd0.02"]},
        {"depth": [4, 5], "style": "v1", "start": ["he5", "he10", "sd3"], "skip": [True, False]},
        {"depth": [5, 6], "style": "v1", "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="held_out",
)
