"""Families that differ in their blocks, and share their recipes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import LETTERS, adjacency

Maker = Callable[[Knobs], nn.Module]


def two_layers(k: Knobs, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), parts.act(k), nn.Linear(width, width))


class Shuffle(nn.Module):
    """ShuffleNet's unit in one dimension: grouped convolutions around a shuffle of the channels."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.first = nn.Conv1d(k.width, k.width, 1, groups=2)
        self.second, self.act = nn.Conv1d(k.width, k.width, 3, padding=1, groups=2), parts.act(k)

    def forward(self, x: Tensor) -> Tensor:
        h = self.act(self.first(x.mT))
        return self.second(h.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)).mT


class Isomorphism(nn.Module):
    """GIN: a small network over the sum of each node's neighbours."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.register_buffer("links", adjacency())
        self.mlp, self.act = two_layers(k, k.width), parts.act(k)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.mlp(self.links @ x))


class Coupling(nn.Module):
    """A flow's affine coupling: one half scales and shifts the other, and they change places."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(k.width // 2, k.width), parts.act(k), nn.Linear(k.width, k.width)
        )

    def forward(self, x: Tensor) -> Tensor:
        kept, moved = x.chunk(2, -1)
        scale, shift = self.net(kept).chunk(2, -1)
        return torch.cat([moved * (scale + 2).sigmoid() + shift, kept], -1)


class Retention(nn.Module):
    """RetNet: causal attention with a decay in place of the softmax, and then a small network."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(k.width, k.width) for _ in range(3))
        self.mlp = two_layers(k, k.width)

    def forward(self, x: Tensor) -> Tensor:
        places = torch.arange(x.shape[1])
        decay = (0.7 ** (places[:, None] - places)).tril()
        scores = (F.elu(self.query(x)) + 1) @ (F.elu(self.key(x)) + 1).mT * decay
        return self.mlp(scores / (scores.sum(-1, keepdim=True) + 1e-6) @ self.value(x))


class Fractal(nn.Module):
    """FractalNet: the mean of a path of one layer and a path of two."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.short, self.long = nn.Linear(k.width, k.width), two_layers(k, k.width)
        self.act = parts.act(k)

    def forward(self, x: Tensor) -> Tensor:
        return (self.act(self.short(x)) + self.act(self.long(x))) / 2


class QuasiRecurrent(nn.Module):
    """QRNN: a causal convolution gives the candidates and the gates of a running mean."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.conv, self.act = nn.Conv1d(k.width, 2 * k.width, 2), parts.act(k)

    def forward(self, x: Tensor) -> Tensor:
        candidates, gates = self.conv(F.pad(x.mT, (1, 0))).chunk(2, 1)
        states = [torch.zeros_like(x[:, 0])]
        steps = self.act(candidates).unbind(2), gates.sigmoid().unbind(2)
        for candidate, gate in zip(*steps, strict=True):
            states.append(gate * states[-1] + (1 - gate) * candidate)
        return torch.stack(states[1:], 1)


class Block(nn.Module):
    def __init__(self, k: Knobs, body: Maker) -> None:
        super().__init__()
        self.skip, self.norm, self.body = k.skip, parts.norm(k, k.width), body(k)

    def forward(self, x: Tensor) -> Tensor:
        out = self.body(self.norm(x))
        return x + out if self.skip else out


class Stack(nn.Module):
    """Features come last. With no `inputs` it reads tokens."""

    def __init__(self, k: Knobs, body: Maker, inputs: int, outputs: int, pools: bool) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, k.width) if inputs else nn.Embedding(LETTERS, k.width)
        self.blocks = parts.stack((Block(k, body) for _ in range(k.depth)), k, k.width)
        self.norm, self.head = parts.norm(k, k.width), nn.Linear(k.width, outputs)
        self.pools = pools

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm(self.blocks(self.embed(x)))
        return self.head(h.mean(1) if self.pools else h)


def family(
    name: str, task: str, body: Maker, inputs: int, outputs: int, pools: bool = False
) -> Family:
    return Family(
        name,
        task,
        lambda k: Stack(k, body, inputs, outputs, pools),
        Knobs(2, 32, norm="ln", skip=True),
        common={"width": [24, 32], "act": knobs.RECTIFIERS, "skip": [True, False]},
        usual=[
            {"depth": [1, 2, 3], "start": [*knobs.SOUND, "sd0.02"], "norm": "ln", "skip": True},
            {"depth": [1, 2], "start": knobs.SOUND, "quirk": knobs.HEADS},
        ],
        bold=[
            {"depth": [3, 5], "skip": False, "act": knobs.ANY_ACT, "start": knobs.SOUND},
            {"depth": [3, 4], "start": knobs.SMALL + knobs.LARGE},
            {"depth": [2, 3], "norm": "ln", "start": ["sd0.001", *knobs.HUGE]},
        ],
        harsh=[
            {"depth": [6, 8], "skip": False, "act": knobs.ANY_ACT, "start": ["default", "sd0.02"]},
            {"depth": [3, 4], "start": knobs.HUGE},
            {"depth": [5, 6], "skip": False, "norm": ["ln", "rms"], "start": ["he3", "sd1"]},
        ],
        mistakes=knobs.MISTAKES if inputs else knobs.WEIGHT_MISTAKES,
        more="hhhhhhhhhh",
        split="extra",
    )


FAMILIES = [
    family("shufflenet", "few_signals", Shuffle, 6, 8, pools=True),
    family("gin", "node_classes", Isomorphism, 8, 6),
    family("coupling", "table_regression", Coupling, 12, 1),
    family("retnet", "short_next_token", Retention, 0, LETTERS),
    family("fractal", "table_classes", Fractal, 20, 8),
    family("qrnn", "topics", QuasiRecurrent, 0, 4, pools=True),
]
