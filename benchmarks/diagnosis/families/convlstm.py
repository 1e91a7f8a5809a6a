"""Recurrent cells whose gates are convolutions, predicting the next frame: ConvLSTM and ConvGRU."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class Recurrence(nn.Module):
    """From frames (batch, time, channels, rows, columns) to the state after each."""

    def __init__(self, k: Knobs, inputs: int) -> None:
        super().__init__()
        self.width, self.skip = k.width, k.skip and inputs == k.width
        gates = 4 if k.style == "lstm" else 2
        self.gates = parts.chain(
            nn.Conv2d(inputs + k.width, gates * k.width, 3, padding=1),
            parts.norm(k, gates * k.width, 2),
        )
        self.candidate = (
            nn.Conv2d(inputs + k.width, k.width, 3, padding=1) if k.style == "gru" else None
        )

    def forward(self, frames: Tensor) -> Tensor:
        h = cell = frames.new_zeros(len(frames), self.width, *frames.shape[3:])
        states = []
        for x in frames.unbind(1):
            gates = self.gates(torch.cat([x, h], 1)).split(self.width, 1)
            if self.candidate is None:
                write, forget, read, new = gates
                cell = forget.sigmoid() * cell + write.sigmoid() * new.tanh()
                h = read.sigmoid() * cell.tanh()
            else:
                reset, update = gates
                new = self.candidate(torch.cat([x, reset.sigmoid() * h], 1)).tanh()
                h = torch.lerp(h, new, update.sigmoid())
            states.append(h)
        out = torch.stack(states, 1)
        return frames + out if self.skip else out


class Forecaster(nn.Module):
    """`depth` counts the layers: one or two recurrent ones, then a decoder's convolutions."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        cells = 2 if k.quirk == "stacked" else 1
        self.cells = nn.Sequential(*(Recurrence(k, k.width if i else 1) for i in range(cells)))
        layers = (
            parts.chain(
                nn.Conv2d(k.width, k.width, 3, padding=1), parts.norm(k, k.width, 2), parts.act(k)
            )
            for _ in range(k.depth - cells)
        )
        self.decoder, self.head = parts.stack(layers, k, k.width, 2), nn.Conv2d(k.width, 1, 1)

    def forward(self, frames: Tensor) -> Tensor:
        return self.head(self.decoder(self.cells(frames)[:, -1]))


FAMILY = Family(
    "convlstm",
    "next_frame",
    Forecaster,
    Knobs(2, 8, "lstm"),
    common={"width": [6, 8], "style": ["lstm", "lstm", "gru"], "act": ["relu", "leaky", "leaky"]},
    usual=[
        {"depth": [1, 2, 3], "start": knobs.SOUND, "quirk": knobs.HEADS},
        {"depth": [1, 2], "start": knobs.SOUND, "norm": "gn"},
        {
            "depth": 2,
            "style": "lstm",
            "start": knobs.SOUND,
            "skip": [True, False],
            "quirk": "stacked",
        },
    ],
    bold=[
        {"depth": [5, 7], "act": knobs.ANY_ACT, "start": knobs.SOUND},
        {"depth": [2, 4], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {"depth": [1, 3], "start": knobs.LARGE},
    ],
    harsh=[
        {"depth": [10, 12], "style": "lstm", "start": ["default", "sd0.02"]},
        {"depth": [2, 4], "start": ["he5", "he10", "sd1", "sd3"]},
        {"depth": [6, 8], "style": "lstm", "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="held_out",
)
