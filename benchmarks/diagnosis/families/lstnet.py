"""LSTNet: convolutions, a GRU, a second GRU over seasons or attention, and a linear highway."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

SERIES, KERNEL, SEASON, RECENT = 3, 5, 4, 3


class LSTNet(nn.Module):
    """`depth` counts the convolutions. `skip` adds each series' own autoregression."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        convolutions = (
            parts.chain(
                nn.Conv1d(k.width, k.width, 3, padding=1)
                if i
                else nn.Conv1d(SERIES, k.width, KERNEL),
                parts.norm(k, k.width, 1),
                parts.act(k),
            )
            for i in range(k.depth)
        )
        self.convolutions, self.drop = parts.stack(convolutions, k, k.width, 1), parts.dropout(k)
        self.recurrent = nn.GRU(k.width, k.width, batch_first=True)
        seasonal = k.style == "seasonal"
        self.seasonal = nn.GRU(k.width, k.width // SEASON, batch_first=True) if seasonal else None
        self.query = None if seasonal else nn.Linear(k.width, k.width, bias=False)
        self.highway = nn.Linear(RECENT, 1) if k.skip else None
        self.head = nn.Linear(2 * k.width, SERIES)

    def forward(self, x: Tensor) -> Tensor:
        features = self.drop(self.convolutions(x.mT)).mT
        states, _ = self.recurrent(features)
        last = states[:, -1]
        if self.seasonal is None:
            context = ((states @ self.query(last)[..., None]).softmax(1) * states).sum(1)
        else:
            by_phase = features.unflatten(1, (-1, SEASON)).transpose(1, 2).flatten(0, 1)
            context = self.seasonal(by_phase)[1].reshape(len(x), -1)
        out = self.head(self.drop(torch.cat([last, context], 1)))
        return out if self.highway is None else out + self.highway(x[:, -RECENT:].mT)[..., 0]


FAMILY = Family(
    "lstnet",
    "power_loads",
    LSTNet,
    Knobs(1, 24, "seasonal", skip=True),
    common={
        "width": [16, 24],
        "style": ["seasonal", "seasonal", "attention"],
        "skip": [True, True, False],
    },
    usual=[
        {
            "depth": 1,
            "skip": True,
            "start": ["default", "default", "xavier"],
            "dropout": [0.0, 0.1, 0.2],
        },
        {
            "depth": [1, 2],
            "act": knobs.RECTIFIERS,
            "start": knobs.SOUND,
            "norm": ["none", "none", "bn"],
            "quirk": knobs.HEADS,
        },
    ],
    bold=[
        {"depth": [3, 5], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [1, 3], "start": knobs.SMALL},
        {"depth": [1, 2], "start": knobs.LARGE, "norm": ["none", "bn"]},
    ],
    harsh=[
        {"depth": [7, 9], "width": 16, "start": ["default", "sd0.02"]},
        {"depth": [2, 4], "start": ["he5", "he10", "sd1", "sd3"]},
        {"depth": [1, 2], "start": knobs.SOUND, "scale": "raw"},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
