"""Ratings from embedded fields: DeepFM, a neural factorisation machine, or NeuMF."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

FIELDS, VALUES, FACTORS = 4, 48, 8


def table(columns: int) -> nn.Embedding:
    embedding = nn.Embedding(VALUES, columns)
    nn.init.xavier_uniform_(embedding.weight)
    return embedding


def interactions(fields: Tensor) -> Tensor:
    """The sum of the products of every pair of fields."""
    return 0.5 * (fields.sum(1).square() - fields.square().sum(1))


class Recommender(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.style, self.embed = k.style, table(FACTORS)
        self.shallow = table(FACTORS if k.style == "neumf" else 1)
        inputs = FACTORS if k.style == "nfm" else FIELDS * FACTORS
        layers = (
            parts.chain(
                nn.Linear(k.width if i else inputs, k.width),
                parts.norm(k, k.width),
                parts.act(k),
                parts.dropout(k),
            )
            for i in range(k.depth)
        )
        self.mlp = parts.stack(layers, k, k.width)
        self.head = nn.Linear(k.width + (FACTORS if k.style == "neumf" else 0), 1)

    def forward(self, ids: Tensor) -> Tensor:
        fields, shallow = self.embed(ids), self.shallow(ids)
        if self.style == "nfm":
            return shallow.sum(1) + self.head(self.mlp(interactions(fields)))
        deep = self.mlp(fields.flatten(1))
        if self.style == "neumf":  # the first two fields are the user and the item
            return self.head(torch.cat([shallow[:, 0] * shallow[:, 1], deep], 1))
        return shallow.sum(1) + interactions(fields).sum(1, keepdim=True) + self.head(deep)


FAMILY = Family(
    "recommender",
    "ratings",
    Recommender,
    Knobs(2, 32, "deepfm"),
    common={"width": [32, 48, 64], "style": ["deepfm", "nfm", "neumf"], "act": knobs.RECTIFIERS},
    usual=[
        {
            "depth": [1, 2, 3],
            "start": [*knobs.SOUND, "sd0.01"],
            "dropout": [0.0, 0.0, 0.1],
            "quirk": knobs.HEADS,
        },
        {
            "depth": [1, 2, 3],
            "start": knobs.SOUND,
            "norm": ["bn", "bn", "ln"],
            "dropout": [0.0, 0.2],
        },
    ],
    bold=[
        {"depth": [5, 8], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [3, 5], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {"depth": [2, 5], "act": knobs.ANY_ACT, "start": knobs.LARGE + knobs.HUGE},
    ],
    harsh=[
        {"depth": [12, 15], "width": 32, "start": ["default", "sd0.02"]},
        {"depth": [6, 9], "act": "sigmoid", "start": ["default", "sd0.02"]},
        {"depth": [4, 6], "act": ["tanh", "relu"], "start": ["he5", "he10", "sd3"]},
    ],
    mistakes=knobs.WEIGHT_MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
