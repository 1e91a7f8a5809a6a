"""Keypoints as heatmaps: HRNet's parallel resolutions, or SimpleBaseline's deconvolution."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

KEYPOINTS = 2


def conv(k: Knobs, a: int, b: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(a, b, size, stride, size // 2, bias=k.norm == "none")
    return parts.chain(layer, parts.norm(k, b, 2))


class BasicBlock(nn.Module):
    def __init__(self, k: Knobs, width: int) -> None:
        super().__init__()
        self.skip, self.act = k.skip, parts.act(k)
        self.first, self.second = conv(k, width, width), conv(k, width, width)

    def branch_ends(self) -> list[nn.Module]:
        return [self.second[-1]]

    def forward(self, x: Tensor) -> Tensor:
        out = self.second(self.act(self.first(x)))
        return self.act(x + out if self.skip else out)


class Exchange(nn.Module):
    """A block at each resolution, then each gets the other. The last gives only the fine map."""

    def __init__(self, k: Knobs, last: bool) -> None:
        super().__init__()
        self.fine, self.coarse = BasicBlock(k, k.width), BasicBlock(k, 2 * k.width)
        self.up = nn.Sequential(*conv(k, 2 * k.width, k.width, 1), nn.Upsample(scale_factor=2))
        self.down = None if last else conv(k, k.width, 2 * k.width, stride=2)
        self.act = parts.act(k)

    def forward(self, fine: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor | None]:
        fine, coarse = self.fine(fine), self.coarse(coarse)
        fused = self.act(fine + self.up(coarse))
        return fused, None if self.down is None else self.act(coarse + self.down(fine))


class HighResolution(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.transition = nn.Sequential(*conv(k, k.width, 2 * k.width, stride=2), parts.act(k))
        self.stages = nn.ModuleList(Exchange(k, i == k.depth - 1) for i in range(k.depth))

    def forward(self, fine: Tensor) -> Tensor:
        coarse = self.transition(fine)
        for stage in self.stages:
            fine, coarse = stage(fine, coarse)
        return fine


def simple_baseline(k: Knobs) -> nn.Sequential:
    return parts.chain(
        *conv(k, k.width, 2 * k.width, stride=2),
        parts.act(k),
        *(BasicBlock(k, 2 * k.width) for _ in range(k.depth)),
        nn.ConvTranspose2d(2 * k.width, k.width, 4, 2, 1, bias=k.norm == "none"),
        parts.norm(k, k.width, 2),
        parts.act(k),
    )


class PoseNet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.stem = parts.chain(*conv(k, 1, k.width), parts.act(k), parts.neck(k, k.width, 2))
        self.body = HighResolution(k) if k.style == "hrnet" else simple_baseline(k)
        self.head = nn.Conv2d(k.width, KEYPOINTS, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(self.stem(x)))


FAMILY = Family(
    "pose",
    "corner_heatmaps",
    PoseNet,
    Knobs(1, 8, "deconv", norm="bn", skip=True),
    common={
        "width": [8, 8, 12],
        "style": ["hrnet", "deconv"],
        "act": ["relu", "relu", "relu", "silu"],
        "scale": ["std", "std", "unit"],
        "skip": True,
    },
    usual=[
        {"depth": 1, "style": "hrnet", "norm": "bn", "start": ["default", "sd0.001", "he"]},
        {
            "depth": [1, 2],
            "style": "deconv",
            "norm": "bn",
            "start": knobs.SOUND,
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
        {"depth": [1, 1, 2], "norm": ["bn", "gn", "none"], "start": knobs.SOUND},
    ],
    bold=[
        {"depth": [2, 3], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [1, 2], "start": knobs.SMALL, "skip": [True, False]},
        {"depth": [1, 2], "start": knobs.LARGE, "norm": ["none", "bn"]},
    ],
    harsh=[
        {
            "depth": [5, 6],
            "width": 8,
            "style": "deconv",
            "skip": False,
            "start": ["default", "sd0.02", "sd0.001"],
        },
        {"depth": [1, 2], "start": ["he3", "he5", "sd1"]},
        {"depth": [2, 3], "width": 8, "act": "sigmoid", "start": knobs.SOUND, "skip": False},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
