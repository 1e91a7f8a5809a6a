"""Bottlenecks of grouped convolutions: ResNeXt, with squeeze and excitation, or ShuffleNet."""

from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


def conv(k: Knobs, a: int, b: int, size: int, groups: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(a, b, size, padding=size // 2, groups=groups, bias=k.norm == "none")
    return parts.chain(layer, parts.norm(k, b, 2))


class SqueezeExcite(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, width // 4), nn.Linear(width // 4, width)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.fc2(F.relu(self.fc1(x.mean((2, 3))))).sigmoid()[:, :, None, None]


class Bottleneck(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.act, inner = k.skip, parts.act(k), k.width // 2
        if k.style == "shuffle":
            self.reduce = parts.chain(conv(k, k.width, inner, 1, 2), parts.act(k))
            self.mix = parts.chain(nn.ChannelShuffle(2), conv(k, inner, inner, 3, inner))
            self.expand = conv(k, inner, k.width, 1, 2)
        else:
            self.reduce = parts.chain(conv(k, k.width, inner, 1), parts.act(k))
            self.mix = parts.chain(conv(k, inner, inner, 3, 2), parts.act(k))
            self.expand = conv(k, inner, k.width, 1)
        self.excite = SqueezeExcite(k.width) if k.style == "se" else nn.Identity()

    def branch_ends(self) -> list[nn.Module]:
        return [self.expand[-1]]

    def forward(self, x: Tensor) -> Tensor:
        out = self.excite(self.expand(self.mix(self.reduce(x))))
        return self.act(x + out if self.skip else out)


class ResNeXt(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.stem = parts.chain(nn.Conv2d(1, k.width, 5, 2, 1), parts.norm(k, k.width, 2))
        self.act = parts.act(k)
        self.blocks = parts.stack((Bottleneck(k) for _ in range(k.depth)), k, k.width, 2)
        self.pool, self.drop = nn.AdaptiveAvgPool2d(1), parts.dropout(k)
        self.head = nn.Linear(k.width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.drop(self.pool(self.blocks(self.act(self.stem(x)))).flatten(1)))


FAMILY = Family(
    "resnext",
    "few_small_images",
    ResNeXt,
    Knobs(1, 32, "grouped", norm="bn", skip=True),
    common={
        "width": 32,
        "style": ["grouped", "shuffle", "se"],
        "act": ["relu", "relu", "relu", "silu"],
        "norm": "bn",
        "skip": True,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {"depth": [1, 2, 3], "start": ["default", "he"], "quirk": ["", "", "zero_branch"]},
        {"depth": [1, 2], "start": knobs.SOUND, "dropout": [0.0, 0.1], "quirk": knobs.HEADS},
        {"depth": [2, 3], "start": [*knobs.SOUND, "sd0.02"], "norm": ["bn", "gn"]},
    ],
    bold=[
        {"depth": [2, 4], "norm": "none", "start": [*knobs.SOUND, *knobs.LARGE]},
        {"depth": [3, 5], "skip": False, "norm": ["bn", "gn", "none"], "start": knobs.SOUND},
        {"depth": [2, 3], "act": knobs.ANY_ACT, "start": ["sd0.001", *knobs.HUGE]},
    ],
    harsh=[
        {"depth": [4, 6], "skip": False, "norm": "none", "start": ["default", "xavier", "sd0.02"]},
        {"depth": [4, 6], "norm": "none", "start": ["he3", "he5", "sd1"]},
        {"depth": [8, 10], "skip": False, "norm": ["bn", "gn"], "start": ["he", "sd1"]},
    ],
    more="huhuhhuhuhhuhuh",
    mistakes=knobs.MISTAKES,
)
