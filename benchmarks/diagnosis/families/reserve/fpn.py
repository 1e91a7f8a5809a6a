"""Feature pyramids that segment an image: a top-down path, merged by sums or as in BiFPN."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

CLASSES = 3


def conv(k: Knobs, a: int, b: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(a, b, 3, stride, 1, bias=k.norm == "none")
    return parts.chain(layer, parts.norm(k, b, 2), parts.act(k))


class Stage(nn.Module):
    def __init__(self, k: Knobs, a: int, b: int, stride: int) -> None:
        super().__init__()
        self.skip, self.entry = k.skip, conv(k, a, b, stride)
        self.layers = nn.ModuleList(conv(k, b, b) for _ in range(k.depth - 1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.entry(x)
        for layer in self.layers:
            x = x + layer(x) if self.skip else layer(x)
        return x


class FeaturePyramid(nn.Module):
    """`depth` counts the convolutions in each of the backbone's three stages."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        widths = [k.width, k.width, 2 * k.width]
        shapes = zip([3, *widths[:-1]], widths, [1, 2, 2], strict=True)
        self.stages = nn.ModuleList(Stage(k, *shape) for shape in shapes)
        self.laterals = nn.ModuleList(nn.Conv2d(width, k.width, 1) for width in widths)
        self.fusion = nn.Parameter(torch.ones(2, 2)) if k.style == "weighted" else None
        self.smooth = parts.chain(parts.neck(k, k.width, 2), *conv(k, k.width, k.width))
        self.head = nn.Conv2d(k.width, CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            x = stage(x)
            levels.append(lateral(x))
        x = levels.pop()
        for index, level in enumerate(reversed(levels)):
            x = F.interpolate(x, scale_factor=2)
            if self.fusion is None:
                x = x + level
            else:
                shares = F.relu(self.fusion[index])
                shares = shares / (shares.sum() + 1e-4)
                x = shares[0] * x + shares[1] * level
        return self.head(self.smooth(x)).permute(0, 2, 3, 1)


FAMILY = Family(
    "fpn",
    "segments",
    FeaturePyramid,
    Knobs(1, 8, "sum", norm="bn"),
    common={
        "width": [6, 8],
        "style": ["sum", "sum", "weighted"],
        "act": ["relu", "relu", "silu"],
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [1, 1, 2],
            "norm": "bn",
            "start": knobs.SOUND,
            "skip": True,
            "quirk": knobs.HEADS,
        },
        {"depth": 1, "norm": ["bn", "gn", "none"], "start": [*knobs.SOUND, "sd0.01"]},
    ],
    bold=[
        {"depth": [2, 3], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [1, 2], "start": knobs.SMALL},
        {"depth": [1, 2], "start": knobs.LARGE, "norm": ["none", "bn"]},
    ],
    harsh=[
        {"depth": [3, 4], "start": ["default", "sd0.02", "sd0.001"]},
        {"depth": [2, 3], "start": knobs.HUGE, "skip": [True, False]},
        {"depth": 3, "act": "sigmoid", "start": knobs.SOUND},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh" + 10 * "h",
    split="reserve",
)
