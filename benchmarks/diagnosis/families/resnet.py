"""Residual convolutional networks, with the activation before or after the sum."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class BasicBlock(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.k, self.act = k, parts.FUNCTIONS[k.act]
        self.conv1 = nn.Conv2d(k.width, k.width, 3, padding=1, bias=k.norm == "none")
        self.norm1 = parts.norm(k, k.width, 2)
        self.conv2 = nn.Conv2d(k.width, k.width, 3, padding=1, bias=k.norm == "none")
        self.norm2 = parts.norm(k, k.width, 2)
        self.scale = parts.branch_scale(k, k.width, 2)

    def branch_ends(self) -> list[nn.Module]:
        return [self.conv2 if self.k.style == "v2" or self.k.norm == "none" else self.norm2]

    def forward(self, x: Tensor) -> Tensor:
        if self.k.style == "v2":
            out = self.conv2(self.act(self.norm2(self.conv1(self.act(self.norm1(x))))))
        else:
            out = self.norm2(self.conv2(self.act(self.norm1(self.conv1(x)))))
        if self.k.skip:
            out = x + self.scale(out)
        return out if self.k.style == "v2" else self.act(out)


class ResNet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.stem = parts.chain(
            nn.Conv2d(1, k.width, 3, 2), parts.norm(k, k.width, 2), parts.act(k)
        )
        self.blocks = parts.stack((BasicBlock(k) for _ in range(k.depth)), k, k.width, 2)
        last = parts.chain(parts.norm(k, k.width, 2), parts.act(k))
        self.last = last if k.style == "v2" else nn.Identity()
        self.head = nn.Linear(k.width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.last(self.blocks(self.stem(x))).mean((2, 3)))


FAMILY = Family(
    "resnet",
    "small_images",
    ResNet,
    Knobs(2, 16, "v1", norm="bn", skip=True),
    common={
        "width": 16,
        "style": ["v1", "v2"],
        "act": knobs.RECTIFIERS,
        "skip": True,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [2, 3, 4, 6, 9],
            "start": knobs.SOUND,
            "norm": ["bn", "bn", "gn"],
            "quirk": knobs.BRANCHES,
        },
        {"depth": [2, 3, 4], "width": [16, 24], "start": knobs.SOUND, "norm": "bn"},
        {"depth": [3, 6, 10], "start": ["default", "he"], "quirk": ["zero_branch", "rezero"]},
    ],
    bold=[
        {"depth": [6, 9, 12, 16], "start": ["he", *knobs.LARGE]},
        {"depth": [4, 6, 9], "start": knobs.HUGE},
        {"depth": [6, 9, 12], "start": ["default", "xavier", *knobs.SMALL], "skip": False},
        {"depth": [9, 14], "start": knobs.SOUND, "norm": ["bn", "gn"], "skip": False},
        {
            "depth": [4, 8],
            "act": knobs.ANY_ACT,
            "start": knobs.SMALL + knobs.HUGE,
            "norm": ["none", "bn", "gn"],
        },
    ],
    harsh=[
        {"depth": [10, 14, 18], "start": ["he2", "he3", "he5", "sd1"]},
        {"depth": [9, 12, 16], "start": ["default", "xavier", "sd0.02"], "skip": False},
        {"depth": [22, 30], "start": ["default", "he"], "norm": ["bn", "gn"], "skip": False},
        {
            "depth": [3, 6],
            "style": "v1",
            "start": knobs.SOUND,
            "norm": ["none", "bn"],
            "quirk": ["bias-3", "bias-10"],
        },
    ],
    more="huhuhuhuhuhuhuh",
    mistakes=[*knobs.MISTAKES, {"norm": "none", "start": "he"}],
)
