"""Denoisers at full resolution: DnCNN's plain stack, or EDSR's residual blocks."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


def unit(k: Knobs) -> nn.Sequential:
    conv = nn.Conv2d(k.width, k.width, 3, padding=1, bias=k.norm == "none")
    return parts.chain(conv, parts.norm(k, k.width, 2), parts.act(k))


class ResBlock(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.first, self.second = unit(k), nn.Conv2d(k.width, k.width, 3, padding=1)
        self.share = 0.1 if k.quirk == "scaled_branch" else 1.0

    def branch_ends(self) -> list[nn.Module]:
        return [self.second]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.share * self.second(self.first(x))


class Denoiser(nn.Module):
    """With `skip`, the network predicts the noise, which is then taken from the input."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip = k.skip
        block = ResBlock if k.style == "edsr" else unit
        self.stem = nn.Sequential(nn.Conv2d(1, k.width, 3, padding=1), parts.act(k))
        self.body = parts.stack((block(k) for _ in range(k.depth)), k, k.width, 2)
        self.head = nn.Conv2d(k.width, 1, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        out = self.head(self.body(self.stem(x)))
        return x - out if self.skip else out


FAMILY = Family(
    "dncnn",
    "heavy_denoising",
    Denoiser,
    Knobs(2, 12, "dncnn", skip=True),
    common={"width": [8, 12], "style": "dncnn", "act": knobs.RECTIFIERS, "skip": True},
    usual=[
        {"depth": [2, 3, 5], "start": knobs.SOUND, "norm": "bn", "quirk": knobs.HEADS},
        {"depth": [1, 2, 4], "start": knobs.SOUND, "skip": [True, False]},
        {
            "depth": [1, 2, 3],
            "style": "edsr",
            "start": ["default", "default", "xavier", "he0.1"],
            "skip": [True, False],
            "quirk": ["", "", "scaled_branch", "zero_branch"],
        },
    ],
    bold=[
        {"depth": [6, 9], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [3, 6], "act": knobs.ANY_ACT, "start": knobs.SMALL, "skip": [True, False]},
        {"depth": [2, 4], "style": ["dncnn", "edsr"], "start": ["he", *knobs.LARGE]},
        {"depth": [3, 5], "norm": ["bn", "gn"], "start": ["sd0.001", *knobs.HUGE]},
    ],
    harsh=[
        {"depth": [12, 15], "width": 8, "start": ["default", "sd0.02"], "skip": [True, False]},
        {"depth": [4, 6], "width": 8, "style": "edsr", "start": ["he1.5", "he2"]},
        {"depth": [5, 8], "act": "sigmoid", "start": knobs.SOUND, "skip": False},
    ],
    more="uhuuhuuhuuhuuhu",
    # The targets keep their units, so a rescaled input would spoil the skip, whatever the start.
    mistakes=knobs.WEIGHT_MISTAKES,
)
