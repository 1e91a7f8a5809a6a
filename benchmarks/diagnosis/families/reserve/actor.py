"""Policies with squashed actions, cloned from an expert: SAC's actor, D2RL's or SimBa's."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

OBSERVATIONS, ACTIONS = 8, 2


class Layer(nn.Module):
    """D2RL gives each layer the observation again. SimBa's layers are residual blocks."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.style = k.style
        if k.style == "simba":
            up, down = nn.Linear(k.width, 2 * k.width), nn.Linear(2 * k.width, k.width)
            self.net = parts.chain(parts.norm(k, k.width), up, parts.act(k), down)
        else:
            layer = nn.Linear(k.width + OBSERVATIONS * (k.style == "d2rl"), k.width)
            self.net = parts.chain(layer, parts.norm(k, k.width), parts.act(k))

    def forward(self, x: Tensor, observation: Tensor) -> Tensor:
        if self.style == "simba":
            return x + self.net(x)
        return self.net(torch.cat([x, observation], 1) if self.style == "d2rl" else x)


class Actor(nn.Module):
    """In training, actions are sampled from a Gaussian before they are squashed."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.has_small_head, residual = k.quirk == "small_head", k.style == "simba"
        self.embed = parts.chain(
            nn.Linear(OBSERVATIONS, k.width), nn.Identity() if residual else parts.act(k)
        )
        self.layers = nn.ModuleList(Layer(k) for _ in range(k.depth))
        self.norm = parts.norm(k, k.width) if residual else nn.Identity()
        self.neck = parts.neck(k, k.width)
        self.log_deviation, self.head = nn.Linear(k.width, ACTIONS), nn.Linear(k.width, ACTIONS)

    def restart(self) -> None:
        if self.has_small_head:
            for layer in (self.log_deviation, self.head):
                layer.weight.uniform_(-3e-3, 3e-3)

    def forward(self, observation: Tensor) -> Tensor:
        x = self.embed(observation)
        for layer in self.layers:
            x = layer(x, observation)
        x = self.neck(self.norm(x))
        action = self.head(x)
        if self.training:
            action = action + self.log_deviation(x).clamp(-20, 2).exp() * torch.randn_like(action)
        return torch.tanh(action)


FAMILY = Family(
    "actor",
    "reaching",
    Actor,
    Knobs(1, 64, "sac"),
    common={
        "width": [48, 64],
        "style": ["sac", "d2rl", "simba"],
        "act": ["relu", "relu", "elu", "silu"],
    },
    usual=[
        {
            "depth": [1, 2, 3],
            "style": ["sac", "d2rl"],
            "start": ["default", "xavier", "orth1.41"],
            "quirk": ["", "small_head"],
        },
        {
            "depth": [1, 2],
            "norm": "ln",
            "start": knobs.SOUND,
            "quirk": [*knobs.HEADS, "small_head"],
        },
    ],
    bold=[
        {"depth": [3, 5], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 4], "start": knobs.SMALL},
        {"depth": [1, 3], "start": knobs.LARGE, "norm": ["none", "ln"]},
    ],
    harsh=[
        {"depth": [10, 12], "width": 48, "style": "sac", "start": ["default", "sd0.02", "he"]},
        {"depth": [2, 3], "start": knobs.HUGE, "norm": ["none", "ln"]},
        {"depth": [4, 6], "style": ["sac", "d2rl"], "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh" + 10 * "h",
    split="reserve",
)
