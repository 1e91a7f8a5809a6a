"""T5's encoder and decoder, reversing a string: no biases, and positions learnt as offsets."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import SYMBOLS

LENGTH, HEADS = 4, 2


class Attention(nn.Module):
    """T5 does not scale the scores. Its small first queries stand in for that."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (
            nn.Linear(k.width, k.width, bias=False) for _ in range(4)
        )
        nn.init.normal_(self.q.weight, std=(k.width * k.width / HEADS) ** -0.5)

    def forward(
        self, x: Tensor, offsets: Tensor | None = None, memory: Tensor | None = None
    ) -> Tensor:
        source = x if memory is None else memory
        q, k, v = (
            part.unflatten(2, (HEADS, -1)).transpose(1, 2)
            for part in (self.q(x), self.k(source), self.v(source))
        )
        scores = q @ k.mT if offsets is None else q @ k.mT + offsets
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.up, self.act = nn.Linear(k.width, 2 * k.width, bias=False), parts.act(k)
        self.gate = nn.Linear(k.width, 2 * k.width, bias=False) if k.style == "gated" else None
        self.out = nn.Linear(2 * k.width, k.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        h = self.act(self.up(x))
        return self.out(h if self.gate is None else h * self.gate(x))


class Sublayer(nn.Module):
    def __init__(self, k: Knobs, branch: Attention | FeedForward) -> None:
        super().__init__()
        self.skip, self.branch = k.skip, branch
        self.norm, self.drop = parts.norm(k, k.width), parts.dropout(k)

    def branch_ends(self) -> list[nn.Module]:
        return [self.branch.out]

    def forward(self, x: Tensor, **context: Tensor) -> Tensor:
        out = self.drop(self.branch(self.norm(x), **context))
        return x + out if self.skip else out


class Stack(nn.Module):
    def __init__(self, k: Knobs, decoder: bool) -> None:
        super().__init__()
        ahead = torch.arange(LENGTH) - torch.arange(LENGTH)[:, None]
        self.register_buffer("buckets", ahead + LENGTH - 1)
        self.register_buffer("hidden", (ahead > 0) & decoder)
        self.offsets = nn.Embedding(2 * LENGTH - 1, HEADS)
        nn.init.normal_(self.offsets.weight, std=k.width**-0.5)
        kinds = [Attention, Attention, FeedForward] if decoder else [Attention, FeedForward]
        self.blocks = nn.ModuleList(
            nn.ModuleList(Sublayer(k, kind(k)) for kind in kinds) for _ in range(k.depth)
        )
        self.norm = parts.norm(k, k.width)

    def forward(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        offsets = self.offsets(self.buckets).permute(2, 0, 1).masked_fill(self.hidden, -torch.inf)
        for block in self.blocks:
            x = block[0](x, offsets=offsets)
            if memory is not None:
                x = block[1](x, memory=memory)
            x = block[-1](x)
        return self.norm(x)


class T5(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embed = nn.Embedding(SYMBOLS, k.width)
        self.encoder, self.neck = Stack(k, decoder=False), parts.neck(k, k.width)
        self.decoder = Stack(k, decoder=True)
        self.head = nn.Linear(k.width, SYMBOLS, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        source, prompt = self.embed(ids).chunk(2, 1)
        return self.head(self.decoder(prompt, self.neck(self.encoder(source))))


FAMILY = Family(
    "t5",
    "reversal",
    T5,
    Knobs(1, 24, "plain", norm="rms", skip=True),
    common={
        "width": [24, 32],
        "style": ["plain", "gated"],
        "act": ["relu", "gelu"],
        "norm": "rms",
        "skip": True,
    },
    usual=[
        {"depth": 1, "start": ["default", "default", "lecun"], "dropout": [0.0, 0.0, 0.1]},
        {
            "depth": [1, 1, 2],
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": ["rms", "rms", "ln"],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [1, 2], "norm": "none", "start": ["default", "he", "sd0.02"]},
        {"depth": [1, 2], "start": knobs.SMALL},
        {"depth": [1, 2], "start": knobs.LARGE},
    ],
    harsh=[
        {"depth": [1, 2], "skip": False, "norm": ["rms", "none"], "start": ["default", "sd0.02"]},
        {"depth": [1, 2], "norm": "none", "start": ["he2", "he3", "sd1"]},
        {"depth": [1, 2], "start": ["sd0.001", *knobs.HUGE]},
    ],
    mistakes=knobs.WEIGHT_MISTAKES,
    more="huhuhuuhuu",
    split="extra",
)
