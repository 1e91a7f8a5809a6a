"""Generators of sound from a spectrogram, with MelGAN's residual stacks or HiFi-GAN's."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

BANDS = 3


class ResidualUnit(nn.Module):
    def __init__(self, k: Knobs, width: int, dilation: int) -> None:
        super().__init__()
        self.skip = k.skip
        self.branch = nn.Sequential(
            parts.act(k), nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
        )
        if k.style == "melgan":
            self.branch.extend([parts.act(k), nn.Conv1d(width, width, 1)])

    def branch_ends(self) -> list[nn.Module]:
        return [self.branch[-1]]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x) if self.skip else self.branch(x)


class Generator(nn.Module):
    """`depth` counts the residual units after each of the two upsamplings."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.normalises_weights, width = k.norm == "wn", k.width
        self.body = parts.chain(nn.Conv1d(BANDS, width, 3, padding=1), parts.neck(k, width, 1))
        for stride in (4, 2):
            up = nn.ConvTranspose1d(width, width // 2, 2 * stride, stride, stride // 2)
            width //= 2
            units = [ResidualUnit(k, width, 3 ** (i % 2)) for i in range(k.depth)]
            self.body.extend([parts.act(k), up, *units])
        self.act, self.head = parts.act(k), nn.Conv1d(width, 1, 7, padding=3)

    def restart(self) -> None:
        """Weight norm goes on last, since a start written to a derived weight would be lost."""
        if self.normalises_weights:
            for layer in list(self.body.modules()):
                if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
                    nn.utils.parametrizations.weight_norm(layer)

    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(self.head(self.act(self.body(x))))


FAMILY = Family(
    "vocoder",
    "harmonics",
    Generator,
    Knobs(1, 24, "hifigan", "leaky", skip=True),
    common={
        "width": [24, 32],
        "style": ["hifigan", "hifigan", "melgan"],
        "act": ["leaky", "leaky", "relu", "elu"],
        "skip": True,
    },
    usual=[
        {"depth": 1, "norm": "wn", "start": ["default", "default", "sd0.02", "sd0.01"]},
        {
            "depth": [1, 1, 2],
            "start": ["default", "default", "xavier", "orth"],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": 2, "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": 1, "start": knobs.SMALL, "skip": [True, False]},
        {"depth": 1, "start": ["he", "he1.5", "he2", "sd0.5"], "norm": ["none", "wn"]},
    ],
    harsh=[
        {"depth": [2, 3], "skip": False, "start": ["default", "sd0.02"]},
        {"depth": [1, 2], "start": ["he", "he3", "sd1"]},
        {"depth": 2, "act": ["sigmoid", "tanh"], "start": knobs.SOUND, "skip": [True, False]},
    ],
    # Weight norm would divide by a weight of zeros, and hide the weight from `zero_layer`.
    mistakes=[{**mistake, "norm": "none"} for mistake in knobs.MISTAKES],
    more="huhuhhuhuhuuhuh" + 10 * "h",
    split="reserve",
)
