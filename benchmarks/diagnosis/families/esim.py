"""Inference between two sentences, aligned by attention: ESIM, or decomposable attention."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

WORDS, PREMISE, CLASSES = 16, 4, 3


def perceptron(k: Knobs, inputs: int, depth: int) -> nn.Sequential:
    return nn.Sequential(
        *(
            parts.chain(
                parts.dropout(k),
                nn.Linear(k.width if i else inputs, k.width),
                parts.norm(k, k.width),
                parts.act(k),
            )
            for i in range(depth)
        )
    )


def align(scores: Tensor, premise: Tensor, claim: Tensor) -> tuple[Tensor, Tensor]:
    """For each word of either sentence, the words of the other that it attends to."""
    return scores.softmax(2) @ claim, scores.mT.softmax(2) @ premise


class Decomposable(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.attend = perceptron(k, k.width, k.depth)
        self.compare = perceptron(k, 2 * k.width, k.depth)

    def forward(self, *sentences: Tensor) -> list[Tensor]:
        premise, claim = sentences
        aligned = align(self.attend(premise) @ self.attend(claim).mT, premise, claim)
        return [
            self.compare(torch.cat(pair, 2)).sum(1) for pair in zip(sentences, aligned, strict=True)
        ]


class Enhanced(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.encode = nn.LSTM(k.width, k.width // 2, batch_first=True, bidirectional=True)
        self.project = perceptron(k, 4 * k.width, k.depth)
        self.compose = nn.LSTM(k.width, k.width // 2, batch_first=True, bidirectional=True)

    def pool(self, own: Tensor, other: Tensor) -> Tensor:
        states, _ = self.compose(self.project(torch.cat([own, other, own - other, own * other], 2)))
        return torch.cat([states.mean(1), states.amax(1)], 1)

    def forward(self, *sentences: Tensor) -> list[Tensor]:
        premise, claim = (self.encode(sentence)[0] for sentence in sentences)
        for_premise, for_claim = align(premise @ claim.mT, premise, claim)
        return [self.pool(premise, for_premise), self.pool(claim, for_claim)]


class Inference(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        recurrent = k.style == "esim"
        self.embed = nn.Embedding(WORDS, k.width)
        self.match = Enhanced(k) if recurrent else Decomposable(k)
        self.aggregate = perceptron(k, (4 if recurrent else 2) * k.width, k.depth)
        self.neck, self.head = parts.neck(k, k.width), nn.Linear(k.width, CLASSES)

    def forward(self, ids: Tensor) -> Tensor:
        words = self.embed(ids)
        summaries = self.match(words[:, :PREMISE], words[:, PREMISE:])
        return self.head(self.neck(self.aggregate(torch.cat(summaries, 1))))


FAMILY = Family(
    "esim",
    "entailment",
    Inference,
    Knobs(1, 32, "decomposable"),
    common={
        "width": [24, 32],
        "style": ["decomposable", "decomposable", "esim"],
        "act": ["relu", "relu", "gelu"],
    },
    usual=[
        {
            "depth": 1,
            "style": "esim",
            "width": 24,
            "start": knobs.SOUND,
            "dropout": [0.0, 0.0, 0.1],
        },
        {
            "depth": 2,
            "style": "decomposable",
            "start": ["default", "xavier", "sd0.01"],
            "dropout": [0.0, 0.2],
        },
        {
            "depth": [1, 2],
            "style": "decomposable",
            "start": knobs.SOUND,
            "norm": ["none", "ln"],
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {"depth": [3, 4], "style": "decomposable", "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [1, 2], "start": knobs.SMALL},
        {"depth": [1, 2], "start": knobs.LARGE, "norm": ["none", "none", "ln"]},
    ],
    harsh=[
        {"depth": [4, 5], "style": "decomposable", "start": ["default", "sd0.02"]},
        {"depth": [2, 3], "start": ["he3", "he5", "sd1"]},
        {
            "depth": [2, 3],
            "style": "decomposable",
            "act": ["sigmoid", "tanh"],
            "start": knobs.SOUND,
        },
    ],
    mistakes=knobs.WEIGHT_MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
