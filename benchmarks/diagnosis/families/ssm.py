"""Gated linear recurrences on the next token: minGRU, or a selective state space as in Mamba."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import LETTERS


def scan(decay: Tensor, drive: Tensor) -> Tensor:
    """The states of h = decay * h + drive along axis 1, from zero."""
    state, states = torch.zeros_like(drive[:, 0]), []
    for kept, added in zip(decay.unbind(1), drive.unbind(1), strict=True):
        state = kept * state + added
        states.append(state)
    return torch.stack(states, 1)


class MinGRU(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.gate, self.candidate = nn.Linear(k.width, k.width), nn.Linear(k.width, k.width)
        self.act, self.out = parts.act(k), nn.Linear(k.width, k.width)

    def forward(self, x: Tensor) -> Tensor:
        update = torch.sigmoid(self.gate(x))
        return self.out(self.act(scan(1 - update, update * self.candidate(x))))


class Mamba(nn.Module):
    STATES = 4

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.up, self.act = nn.Linear(k.width, 2 * k.width, bias=False), parts.act(k)
        self.conv = nn.Conv1d(k.width, k.width, 3, padding=2, groups=k.width)
        self.select = nn.Linear(k.width, 2 * self.STATES, bias=False)
        self.step = nn.Linear(k.width, k.width)
        self.log_rates = nn.Parameter(torch.arange(1.0, self.STATES + 1).log().repeat(k.width, 1))
        self.direct = nn.Parameter(torch.ones(k.width))
        self.out = nn.Linear(k.width, k.width, bias=False)

    def restart(self) -> None:
        self.step.bias.uniform_(-6.9, -2.3)  # steps from 0.001 to 0.1

    def forward(self, x: Tensor) -> Tensor:
        x, gate = self.up(x).chunk(2, -1)
        x = self.act(self.conv(x.mT)[..., :-2].mT)
        write, read = self.select(x).unsqueeze(2).chunk(2, -1)
        step = F.softplus(self.step(x)).unsqueeze(-1)
        states = scan(torch.exp(-step * self.log_rates.exp()), step * x.unsqueeze(-1) * write)
        return self.out(((states * read).sum(-1) + self.direct * x) * self.act(gate))


class Block(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.norm = k.skip, parts.norm(k, k.width)
        self.mixer = Mamba(k) if k.style == "mamba" else MinGRU(k)
        self.finish = parts.chain(parts.dropout(k), parts.branch_scale(k, k.width))

    def branch_ends(self) -> list[nn.Module]:
        return [self.mixer.out]

    def forward(self, x: Tensor) -> Tensor:
        out = self.finish(self.mixer(self.norm(x)))
        return x + out if self.skip else out


class StateSpaceModel(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embed = nn.Embedding(LETTERS, k.width)
        self.blocks = parts.stack((Block(k) for _ in range(k.depth)), k, k.width)
        self.norm, self.head = parts.norm(k, k.width), nn.Linear(k.width, LETTERS)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.embed(ids))))


FAMILY = Family(
    "ssm",
    "next_token",
    StateSpaceModel,
    Knobs(2, 24, "mingru", "silu", norm="rms", skip=True),
    common={
        "width": [24, 32],
        "style": ["mingru", "mamba"],
        "act": ["silu", "silu", "gelu"],
        "norm": ["rms", "rms", "ln"],
        "skip": True,
    },
    usual=[
        {
            "depth": [2, 3, 4],
            "start": ["default", "default", "xavier", "sd0.02"],
            "quirk": [*knobs.BRANCHES, "small_embedding"],
        },
        {"depth": [1, 2, 3], "start": knobs.SOUND, "dropout": [0.0, 0.1]},
    ],
    bold=[
        {"depth": [2, 3, 5], "norm": "none", "start": ["he", *knobs.LARGE]},
        {
            "depth": [3, 4, 6],
            "norm": "none",
            "skip": False,
            "start": ["default", "xavier", "sd0.02"],
        },
        {"depth": [6, 10, 14], "style": "mingru", "skip": False, "start": [*knobs.SOUND, "he3"]},
        {"depth": [2, 4], "start": ["sd0.001", *knobs.HUGE]},
    ],
    harsh=[
        {
            "depth": [10, 14, 18],
            "style": "mingru",
            "skip": False,
            "start": ["default", "he", "he2"],
        },
        {"depth": [3, 4], "style": "mamba", "skip": False, "start": knobs.SOUND},
        {"depth": [3, 4, 6], "start": ["he3", "he5", "sd1"]},
    ],
    more="huhumhuhbuhmuhh",
    mistakes=knobs.WEIGHT_MISTAKES,
)
