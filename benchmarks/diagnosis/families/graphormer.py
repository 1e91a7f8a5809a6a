"""Transformers on whole graphs: Graphormer's biases by distance, or GraphGPS's added messages."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

COLOURS, NODES, HEADS, FAR = 3, 6, 2, 3


def hops(links: Tensor) -> Tensor:
    """The length of the shortest path between each two nodes, up to `FAR`."""
    itself = torch.eye(NODES)
    near = links + itself
    return FAR - itself.long() - (near > 0).long() - (near @ near > 0).long()


class Layer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.pre, self.drop = k.skip, k.place == "pre", parts.dropout(k)
        self.attention = nn.MultiheadAttention(k.width, HEADS, batch_first=True)
        self.local = self.perceptron(k) if k.style == "gps" else None
        self.feed = self.perceptron(k)
        self.norms = nn.ModuleList(parts.norm(k, k.width) for _ in range(2))

    @staticmethod
    def perceptron(k: Knobs) -> nn.Sequential:
        return nn.Sequential(
            nn.Linear(k.width, 2 * k.width), parts.act(k), nn.Linear(2 * k.width, k.width)
        )

    def branch_ends(self) -> list[nn.Module]:
        return [self.attention.out_proj, self.feed[-1]]

    def mix(self, x: Tensor, links: Tensor, bias: Tensor | None) -> Tensor:
        out, _ = self.attention(x, x, x, attn_mask=bias, need_weights=False)
        return out if self.local is None else out + self.local(x + links @ x)

    def forward(self, x: Tensor, links: Tensor, bias: Tensor | None) -> Tensor:
        branches = (lambda h: self.mix(h, links, bias), self.feed)
        for branch, norm in zip(branches, self.norms, strict=True):
            out = self.drop(branch(over_nodes(norm, x) if self.pre else x))
            x = x + out if self.skip else out
            x = x if self.pre else over_nodes(norm, x)
        return x


def over_nodes(norm: nn.Module, x: Tensor) -> Tensor:
    return norm(x.flatten(0, 1)).view(x.shape)


class GraphTransformer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.colour, self.degree = nn.Linear(COLOURS, k.width), nn.Embedding(NODES, k.width)
        self.distance = nn.Embedding(FAR + 1, HEADS) if k.style == "graphormer" else None
        self.layers = nn.ModuleList(Layer(k) for _ in range(k.depth))
        self.readout = parts.chain(
            parts.neck(k, k.width), nn.Linear(k.width, k.width), parts.act(k)
        )
        self.head = nn.Linear(k.width, 1)

    def forward(self, x: Tensor) -> Tensor:
        colours, links = x.split([COLOURS, NODES], 2)
        h, bias = self.colour(colours) + self.degree((links > 0).sum(2)), None
        if self.distance is not None:
            bias = self.distance(hops(links)).permute(0, 3, 1, 2).flatten(0, 1)
        for layer in self.layers:
            h = layer(h, links, bias)
        return self.head(self.readout(h.mean(1)))


FAMILY = Family(
    "graphormer",
    "coloured_graphs",
    GraphTransformer,
    Knobs(1, 24, "gps", "gelu", norm="ln", place="pre", skip=True),
    common={
        "width": [16, 24],
        "style": ["gps", "graphormer"],
        "act": ["relu", "gelu"],
        "norm": "ln",
        "place": ["pre", "post"],
        "skip": True,
    },
    usual=[
        {"depth": [1, 1, 2], "style": "gps", "norm": ["bn", "ln"], "start": knobs.SOUND},
        {"depth": [1, 2], "style": "graphormer", "start": ["default", "xavier", "sd0.02"]},
        {
            "depth": 1,
            "start": knobs.SOUND,
            "dropout": [0.0, 0.1],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [1, 3], "norm": "none", "start": knobs.SOUND},
        {"depth": [1, 2], "start": knobs.SMALL},
        {"depth": [1, 2], "start": knobs.LARGE},
    ],
    harsh=[
        {"depth": [2, 3], "skip": False, "norm": ["ln", "none"], "start": ["default", "sd0.02"]},
        {"depth": [1, 2], "norm": "none", "start": ["he2", "he3", "sd1"]},
        {"depth": 1, "start": ["sd0.001", *knobs.HUGE]},
    ],
    mistakes=knobs.WEIGHT_MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
