"""TabNet on classes in a table: each decision step masks the columns, then transforms them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

COLUMNS, CLASSES, RELAXATION = 20, 8, 1.3


def sparsemax(x: Tensor) -> Tensor:
    x = x - x.amax(1, keepdim=True)
    sums = x.sort(1, descending=True).values.cumsum(1)
    threshold = ((sums - 1) / torch.arange(1, x.shape[1] + 1)).amax(1, keepdim=True)
    return F.relu(x - threshold)


class FeatureTransformer(nn.Module):
    """Gated linear units. The first one's weights are shared by all steps, but not its norm."""

    def __init__(self, k: Knobs, shared: nn.Linear) -> None:
        super().__init__()
        self.skip = k.skip
        own = (nn.Linear(k.width, 2 * k.width, bias=k.norm == "none") for _ in range(k.depth))
        self.first = parts.chain(shared, parts.norm(k, 2 * k.width), nn.GLU())
        self.units = nn.ModuleList(
            parts.chain(layer, parts.norm(k, 2 * k.width), nn.GLU()) for layer in own
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        for unit in self.units:
            x = (x + unit(x)) * math.sqrt(0.5) if self.skip else unit(x)
        return x


class TabNet(nn.Module):
    """The style counts the decision steps, and `depth` the units that each step has to itself."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        steps, half, bias = int(k.style.removeprefix("steps")), k.width // 2, k.norm == "none"
        shared = nn.Linear(COLUMNS, 2 * k.width, bias=bias)
        self.norm, self.splitter = parts.norm(k, COLUMNS), FeatureTransformer(k, shared)
        self.selectors = nn.ModuleList(
            parts.chain(nn.Linear(half, COLUMNS, bias=bias), parts.norm(k, COLUMNS))
            for _ in range(steps)
        )
        self.steps = nn.ModuleList(FeatureTransformer(k, shared) for _ in range(steps))
        self.act, self.neck = parts.act(k), parts.neck(k, half)
        self.head = nn.Linear(half, CLASSES, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        prior, decisions = torch.ones_like(x), []
        _, state = self.splitter(x).chunk(2, 1)
        for selector, step in zip(self.selectors, self.steps, strict=True):
            mask = sparsemax(prior * selector(state))
            prior = prior * (RELAXATION - mask)
            decision, state = step(mask * x).chunk(2, 1)
            decisions.append(self.act(decision))
        return self.head(self.neck(sum(decisions)))


FAMILY = Family(
    "tabnet",
    "table_classes",
    TabNet,
    Knobs(1, 32, "steps2", norm="bn", skip=True),
    common={"width": [32, 48], "style": ["steps1", "steps2"], "norm": "bn", "skip": True},
    usual=[
        {"depth": [1, 2], "start": ["xavier", "xavier", "default"]},
        {"depth": 1, "start": knobs.SOUND, "norm": ["bn", "bn", "ln"], "quirk": knobs.HEADS},
    ],
    bold=[
        {"depth": [2, 4], "norm": "none", "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [1, 3], "norm": ["bn", "none"], "start": knobs.SMALL},
        {"depth": [1, 3], "norm": ["bn", "none"], "start": knobs.LARGE + knobs.HUGE},
    ],
    harsh=[
        {
            "depth": [8, 10],
            "style": "steps1",
            "norm": "none",
            "skip": False,
            "start": ["default", "sd0.02"],
        },
        {"depth": [3, 4], "norm": "none", "start": ["he5", "he10", "sd3"]},
        {"depth": [4, 6], "style": "steps1", "skip": False, "start": ["default", "he3", "sd1"]},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
