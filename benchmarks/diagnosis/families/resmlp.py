"""Residual perceptrons for classes in a table."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs


class Block(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.k = k
        self.norm = parts.norm(k, k.width)
        if k.style == "single":
            self.branch = nn.Sequential(nn.Linear(k.width, k.width), parts.act(k))
        else:
            self.branch = parts.chain(
                nn.Linear(k.width, 2 * k.width),
                parts.act(k),
                parts.dropout(k),
                nn.Linear(2 * k.width, k.width),
            )
        self.scale = parts.branch_scale(k, k.width)

    def branch_ends(self) -> list[nn.Module]:
        return [] if self.k.style == "single" else [self.branch[-1]]

    def forward(self, x: Tensor) -> Tensor:
        out = self.scale(self.branch(self.norm(x) if self.k.place == "pre" else x))
        if self.k.skip:
            out = out + x
        return self.norm(out) if self.k.place == "post" else out


class ResidualMLP(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embed = nn.Linear(20, k.width)
        self.blocks = parts.stack((Block(k) for _ in range(k.depth)), k, k.width)
        self.norm = parts.norm(k, k.width) if k.place == "pre" else nn.Identity()
        self.head = nn.Linear(k.width, 8)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.embed(x))))


FAMILY = Family(
    "resmlp",
    "table_classes",
    ResidualMLP,
    Knobs(2, 48, "double", norm="ln", place="pre", skip=True),
    common={
        "width": [32, 48],
        "style": ["double", "double", "single"],
        "act": knobs.RECTIFIERS,
        "place": ["pre", "pre", "post"],
        "skip": True,
    },
    usual=[
        {
            "depth": [2, 4, 8, 16, 32],
            "style": "double",
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": ["ln", "bn", "rms"],
            "dropout": [0.0, 0.0, 0.1],
            "quirk": knobs.BRANCHES,
        },
        {
            "depth": [2, 4, 8],
            "act": knobs.ANY_ACT[:-1],
            "start": knobs.SOUND,
            "norm": ["none", "ln", "bn"],
        },
        {
            "depth": [8, 24, 48],
            "style": "double",
            "start": ["default", "he"],
            "quirk": ["zero_branch", "rezero", "layerscale"],
        },
    ],
    bold=[
        {"depth": [12, 24, 40, 64], "start": ["xavier", "he", "he", "he1.5", "he2"]},
        {"depth": [4, 8, 16, 24], "start": knobs.LARGE + knobs.HUGE},
        {
            "depth": [8, 16, 32],
            "act": knobs.ANY_ACT,
            "start": knobs.SOUND + knobs.HUGE,
            "norm": ["ln", "bn"],
            "place": "post",
        },
        {
            "depth": [8, 14, 24],
            "start": ["default", "xavier", "sd0.02"],
            "skip": False,
            "norm": ["none", "ln", "bn"],
        },
    ],
    harsh=[
        {
            "depth": [32, 48],
            "start": ["default", "he", "sd0.02"],
            "skip": False,
            "norm": ["none", "ln", "bn"],
        },
        {"depth": [32, 48], "start": ["he2", "sd1"], "norm": ["ln", "bn"], "place": "post"},
        {"depth": [12, 16, 20], "start": ["he", "he1.5"]},
    ],
    more="hubhuhbmuhuhbuh",
    mistakes=[*knobs.MISTAKES, {"norm": "none", "scale": "raw"}],
)
