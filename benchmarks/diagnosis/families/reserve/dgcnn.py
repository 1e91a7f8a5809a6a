"""Dynamic graph networks on point clouds: edge convolutions over each point's neighbours."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

NEIGHBOURS, CLASSES = 3, 4


class EdgeConv(nn.Module):
    def __init__(self, k: Knobs, inputs: int) -> None:
        super().__init__()
        self.skip = k.skip and inputs == k.width
        layer = nn.Linear(2 * inputs, k.width, bias=k.norm == "none")
        self.message = parts.chain(layer, parts.norm(k, k.width), parts.act(k))

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            nearest = torch.cdist(x, x).topk(NEIGHBOURS, largest=False).indices
        others = x[torch.arange(len(x))[:, None, None], nearest]
        centres = x[:, :, None].expand_as(others)
        edges = torch.cat([others - centres, centres], 3)
        out = self.message(edges.flatten(0, 2)).unflatten(0, edges.shape[:3]).max(2).values
        return x + out if self.skip else out


class DGCNN(nn.Module):
    """The classifier pools `all` the layers' features, or only the `last` one's."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.keeps_all = k.style == "all"
        self.layers = nn.ModuleList(EdgeConv(k, k.width if i else 3) for i in range(k.depth))
        pooled = 2 * k.width * (k.depth if self.keeps_all else 1)
        self.dense = parts.chain(
            nn.Linear(pooled, 32), parts.act(k), parts.neck(k, 32), parts.dropout(k)
        )
        self.head = nn.Linear(32, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        features = []
        for layer in self.layers:
            x = layer(x)
            features.append(x)
        x = torch.cat(features, 2) if self.keeps_all else x
        return self.head(self.dense(torch.cat([x.max(1).values, x.mean(1)], 1)))


FAMILY = Family(
    "dgcnn",
    "point_shapes",
    DGCNN,
    Knobs(1, 16, "all", "leaky", norm="bn"),
    common={"width": [12, 16], "style": ["all", "last"], "act": ["leaky", "leaky", "relu"]},
    usual=[
        {
            "depth": [1, 2],
            "style": "all",
            "norm": "bn",
            "start": knobs.SOUND,
            "dropout": [0.0, 0.2],
        },
        {
            "depth": [1, 2],
            "norm": ["bn", "ln", "none"],
            "start": knobs.SOUND,
            "skip": [True, False],
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {"depth": 3, "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [2, 3], "start": knobs.SMALL},
        {"depth": 2, "start": knobs.LARGE, "norm": ["none", "bn"]},
    ],
    harsh=[
        {"depth": [4, 5], "width": 12, "style": "last", "start": ["sd0.02", "sd0.001"]},
        {"depth": [3, 4], "width": 12, "start": knobs.HUGE, "skip": [True, False]},
        {"depth": [3, 4], "width": 12, "style": "last", "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh" + 10 * "h",
    split="reserve",
)
