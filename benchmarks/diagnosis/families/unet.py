"""U-Nets of three levels that denoise an image. `depth` counts each stage's convolutions."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


def stage(k: Knobs, a: int, b: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for index in range(k.depth):
        layers += [nn.Conv2d(b if index else a, b, 3, padding=1), parts.norm(k, b, 2), parts.act(k)]
    return parts.chain(*layers)


class Up(nn.Module):
    def __init__(self, k: Knobs, below: int, channels: int) -> None:
        super().__init__()
        self.skip = k.skip
        if k.style == "transposed":
            self.up = nn.ConvTranspose2d(below, below, 2, 2)
        else:
            self.up = nn.Upsample(scale_factor=2)
        self.convs = stage(k, below + (channels if k.skip else 0), channels)

    def forward(self, x: Tensor, across: Tensor) -> Tensor:
        x = self.up(x)
        return self.convs(torch.cat([across, x], 1) if self.skip else x)


class UNet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        narrow, wide = k.width, 2 * k.width
        self.down1, self.down2 = stage(k, 1, narrow), stage(k, narrow, wide)
        self.bottom = parts.chain(stage(k, wide, wide), parts.dropout(k), parts.neck(k, wide, 2))
        self.up2, self.up1 = Up(k, wide, wide), Up(k, wide, narrow)
        self.head = nn.Conv2d(narrow, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.down1(x)
        coarse = self.down2(F.max_pool2d(fine, 2))
        x = self.bottom(F.max_pool2d(coarse, 2))
        return self.head(self.up1(self.up2(x, coarse), fine))


FAMILY = Family(
    "unet",
    "denoising",
    UNet,
    Knobs(1, 8, "transposed", skip=True),
    common={
        "width": 8,
        "style": ["transposed", "nearest"],
        "act": knobs.RECTIFIERS,
        "skip": True,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [1, 2, 2, 3],
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": ["bn", "gn"],
            "quirk": knobs.HEADS,
        },
        {"depth": [1, 2], "start": knobs.SOUND, "dropout": [0.0, 0.2]},
    ],
    bold=[
        {"depth": [2, 3, 4], "act": knobs.ANY_ACT, "start": knobs.LARGE},
        {"depth": [3, 5], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {
            "depth": [2, 3, 5],
            "act": knobs.ANY_ACT,
            "start": ["default", "xavier", "sd0.02"],
            "skip": False,
        },
        {
            "depth": [2, 4],
            "start": knobs.SOUND + knobs.HUGE,
            "norm": ["bn", "gn"],
            "skip": [True, False],
        },
    ],
    harsh=[
        {"depth": [2, 3, 4], "start": ["he2", "he3", "he5"]},
        {"depth": [4, 6], "act": knobs.ANY_ACT, "start": ["default", "sd0.02"], "skip": False},
        {"depth": [10, 14], "start": ["default", "sd0.02"], "skip": [True, False]},
    ],
    more="huhhuhhuhhuhhuh",
    mistakes=knobs.MISTAKES,
)
