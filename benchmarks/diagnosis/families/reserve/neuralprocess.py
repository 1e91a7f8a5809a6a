"""Conditional neural processes: a curve's known points, averaged or attended to, give others."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

KNOWN = 8


def perceptron(k: Knobs, inputs: int) -> nn.Sequential:
    layers = (
        parts.chain(
            nn.Linear(k.width if i else inputs, k.width), parts.norm(k, k.width), parts.act(k)
        )
        for i in range(k.depth)
    )
    return nn.Sequential(*layers)


class NeuralProcess(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.encoder = parts.chain(*perceptron(k, 2), nn.Linear(k.width, k.width))
        self.locate = None
        if k.style == "attentive":
            self.locate = nn.Sequential(
                nn.Linear(1, k.width), parts.act(k), nn.Linear(k.width, k.width)
            )
        self.neck, self.decoder = parts.neck(k, k.width), perceptron(k, k.width + 1)
        self.head = nn.Linear(k.width, 1)

    def forward(self, points: Tensor) -> Tensor:
        codes, wanted = self.encoder(points[:, :KNOWN]), points[:, KNOWN:, :1]
        if self.locate is None:
            summary = codes.mean(1, keepdim=True).expand(-1, wanted.shape[1], -1)
        else:
            places = self.locate(points[..., :1])
            summary = F.scaled_dot_product_attention(places[:, KNOWN:], places[:, :KNOWN], codes)
        return self.head(self.decoder(torch.cat([self.neck(summary), wanted], 2))).squeeze(2)


FAMILY = Family(
    "neuralprocess",
    "sampled_curves",
    NeuralProcess,
    Knobs(2, 32, "attentive"),
    common={"width": [24, 32], "style": ["mean", "attentive"], "act": knobs.RECTIFIERS},
    usual=[
        {"depth": [2, 2, 3], "start": knobs.SOUND},
        {"depth": [1, 2], "norm": ["none", "ln"], "start": knobs.SOUND, "quirk": knobs.HEADS},
    ],
    bold=[
        {"depth": [3, 4], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 3], "start": knobs.SMALL},
        {"depth": 2, "start": knobs.LARGE, "norm": ["none", "ln"]},
    ],
    harsh=[
        {"depth": [5, 6], "style": "mean", "start": ["default", "sd0.02", "he"]},
        {"depth": [2, 3], "start": ["he2", "he3", "sd1"]},
        {"depth": [3, 4], "act": ["sigmoid", "tanh"], "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh" + 10 * "h",
    split="reserve",
)
