"""Dueling Q-networks on a grid, fitted to known values, over DQN's encoder or IMPALA's."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

PLANES, CELLS, ACTIONS, HIDDEN = 3, 9, 4, 64


class ImpalaBlock(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.act = k.skip, parts.act(k)
        self.first, self.second = (nn.Conv2d(k.width, k.width, 3, 1, 1) for _ in range(2))

    def branch_ends(self) -> list[nn.Module]:
        return [self.second]

    def forward(self, x: Tensor) -> Tensor:
        out = self.second(self.act(self.first(self.act(x))))
        return x + out if self.skip else out


def encoder(k: Knobs) -> nn.Sequential:
    if k.style == "impala":
        stem = [nn.Conv2d(PLANES, k.width, 3, 1, 1), nn.MaxPool2d(3, 2, 1)]
        blocks = [ImpalaBlock(k) for _ in range(k.depth)]
    else:
        stem = [nn.Conv2d(PLANES, k.width, 3)]
        blocks = [
            nn.Sequential(parts.act(k), nn.Conv2d(k.width, k.width, 3, 1, 1))
            for _ in range(k.depth)
        ]
    return nn.Sequential(*stem, *parts.stack(blocks, k, k.width, 2), parts.act(k), nn.Flatten())


def stream(k: Knobs) -> nn.Sequential:
    return parts.chain(nn.Linear(CELLS * k.width, HIDDEN), parts.norm(k, HIDDEN), parts.act(k))


class DuelingNetwork(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.encoder = encoder(k)
        self.value = nn.Sequential(*stream(k), nn.Linear(HIDDEN, 1))
        self.advantage, self.head = stream(k), nn.Linear(HIDDEN, ACTIONS)

    def forward(self, x: Tensor) -> Tensor:
        features = self.encoder(x)
        advantage = self.head(self.advantage(features))
        return self.value(features) + advantage - advantage.mean(1, keepdim=True)


FAMILY = Family(
    "dueling",
    "action_values",
    DuelingNetwork,
    Knobs(1, 16, "dqn"),
    common={
        "width": [12, 16],
        "style": ["dqn", "impala"],
        "act": ["relu", "relu", "relu", "elu", "silu"],
        "scale": ["std", "unit"],
        "skip": True,
    },
    usual=[
        {"depth": [1, 2], "start": ["default", "default", "orth1.41"]},
        {
            "depth": [1, 2],
            "start": knobs.SOUND,
            "norm": ["none", "ln"],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {
            "depth": [3, 4],
            "width": 12,
            "act": knobs.ANY_ACT,
            "start": knobs.SOUND,
            "skip": [True, False],
        },
        {"depth": [2, 3], "start": knobs.SMALL},
        {"depth": [1, 2], "start": knobs.LARGE, "norm": ["none", "ln"]},
    ],
    harsh=[
        {"depth": [7, 9], "width": 12, "style": "dqn", "start": ["default", "sd0.02"]},
        {"depth": [1, 3], "start": ["he2", "he3", "sd1"]},
        {"depth": [2, 3], "act": ["sigmoid", "tanh"], "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
