"""TiDE: dense residual blocks encode a series' past and decode each step of its future."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

PAST, FUTURE, DECODED = 16, 4, 4


class ResidualBlock(nn.Module):
    def __init__(self, k: Knobs, a: int, b: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(a, k.width), parts.act(k))
        self.out, self.drop = nn.Linear(k.width, b), parts.dropout(k)
        self.shortcut = nn.Linear(a, b) if k.skip else None
        self.norm = parts.norm(k, b)

    def branch_ends(self) -> list[nn.Module]:
        return [self.out]

    def forward(self, x: Tensor) -> Tensor:
        out = self.drop(self.out(self.hidden(x)))
        return self.norm(out if self.shortcut is None else out + self.shortcut(x))


class TiDE(nn.Module):
    """`revin` standardises each window. `bare` lacks that, and the linear path from the past."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.standardises = k.style == "revin"
        blocks = [ResidualBlock(k, k.width if i else PAST, k.width) for i in range(k.depth)]
        self.encoder = parts.stack(blocks, k, k.width)
        self.decoder = ResidualBlock(k, k.width, FUTURE * DECODED)
        self.lookback = None if k.style == "bare" else nn.Linear(PAST, FUTURE)
        self.head = nn.Linear(DECODED, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = x.mT
        if self.standardises:
            mean = x.mean(2, keepdim=True)
            deviation = (x.var(2, keepdim=True, correction=0) + 1e-5).sqrt()
            x = (x - mean) / deviation
        steps = self.decoder(self.encoder(x)).unflatten(2, (FUTURE, DECODED))
        out = self.head(steps).squeeze(3)
        if self.lookback is not None:
            out = out + self.lookback(x)
        return (out * deviation + mean if self.standardises else out).mT


FAMILY = Family(
    "tide",
    "forecast",
    TiDE,
    Knobs(1, 32, "plain", norm="ln", skip=True),
    common={
        "width": [24, 32, 48],
        "style": ["plain", "revin", "bare"],
        "act": ["relu", "relu", "gelu"],
        "skip": True,
    },
    usual=[
        {"depth": [1, 2], "norm": ["ln", "ln", "none"], "dropout": [0.0, 0.1]},
        {
            "depth": [1, 2],
            "norm": ["ln", "none"],
            "start": knobs.SOUND,
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [3, 4], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [2, 3], "start": knobs.SMALL, "norm": ["ln", "none"]},
        {"depth": [2, 3], "start": knobs.LARGE, "norm": ["ln", "none"]},
    ],
    harsh=[
        {"depth": [5, 7], "style": "bare", "skip": False, "start": ["default", "sd0.02"]},
        {"depth": [2, 3], "start": knobs.HUGE},
        {
            "depth": [3, 4],
            "act": "sigmoid",
            "skip": False,
            "start": knobs.SOUND,
            "norm": ["ln", "none"],
        },
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh" + 10 * "h",
    split="reserve",
)
