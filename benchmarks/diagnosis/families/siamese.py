"""Matching of two rows by a shared tower or by two, compared by angle, distance or features."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

COLUMNS, CODE = 10, 16


def tower(k: Knobs) -> nn.Sequential:
    layers = (
        parts.chain(
            nn.Linear(k.width if i else COLUMNS, k.width),
            parts.norm(k, k.width),
            parts.act(k),
            parts.dropout(k),
        )
        for i in range(k.depth)
    )
    return nn.Sequential(*parts.stack(layers, k, k.width), nn.Linear(k.width, CODE))


class Matcher(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.style, self.tower = k.style, tower(k)
        self.other = tower(k) if k.style == "towers" else None
        if k.style == "cosine":
            self.log_scale = nn.Parameter(torch.tensor(10.0).log())
        self.head = nn.Linear({"cosine": 1, "features": 2 * CODE}.get(k.style, CODE), 2)

    def forward(self, x: Tensor) -> Tensor:
        if self.other is not None:
            return self.head(self.tower(x[:, 0]) * self.other(x[:, 1]))
        a, b = self.tower(x[:, 0]), self.tower(x[:, 1])
        if self.style == "cosine":
            return self.head(self.log_scale.exp() * F.cosine_similarity(a, b)[:, None])
        if self.style == "features":
            return self.head(torch.cat([(a - b).abs(), a * b], 1))
        return self.head((a - b).abs())


FAMILY = Family(
    "siamese",
    "pairs",
    Matcher,
    Knobs(2, 32, "features"),
    common={
        "width": [24, 32, 48],
        "style": ["cosine", "distance", "features", "towers"],
        "act": knobs.RECTIFIERS,
    },
    usual=[
        {
            "depth": [1, 2, 3],
            "start": knobs.SOUND,
            "dropout": [0.0, 0.0, 0.1],
            "quirk": knobs.HEADS,
        },
        {"depth": [1, 2, 3], "start": [*knobs.SOUND, "sd0.02"], "norm": ["bn", "ln"]},
    ],
    bold=[
        {"depth": [5, 8], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [3, 5], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {"depth": [2, 5], "act": knobs.ANY_ACT, "start": knobs.LARGE + knobs.HUGE},
    ],
    harsh=[
        {"depth": [12, 15], "width": 24, "start": ["default", "sd0.02"]},
        {"depth": [6, 9], "act": "sigmoid", "start": ["default", "sd0.02"]},
        {"depth": [6, 8], "act": ["tanh", "relu"], "start": ["he5", "he10", "sd3"]},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="held_out",
)
