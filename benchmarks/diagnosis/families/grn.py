"""The gated residual networks of the Temporal Fusion Transformer, regressing on a table."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

COLUMNS = 12


class GatedResidual(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip = k.skip
        self.fc1, self.act = nn.Linear(k.width, k.width), parts.act(k)
        self.fc2, self.drop = nn.Linear(k.width, k.width), parts.dropout(k)
        self.gate, self.glu = nn.Linear(k.width, 2 * k.width), nn.GLU()
        self.scale, self.norm = parts.branch_scale(k, k.width), parts.norm(k, k.width)

    def branch_ends(self) -> list[nn.Module]:
        return [self.gate]

    def forward(self, x: Tensor) -> Tensor:
        out = self.scale(self.glu(self.gate(self.drop(self.fc2(self.act(self.fc1(x)))))))
        return self.norm(x + out if self.skip else out)


class GatedRegressor(nn.Module):
    """With the style `select`, a softmax first weighs the columns of each row."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.select = nn.Linear(COLUMNS, COLUMNS) if k.style == "select" else None
        self.embed = nn.Linear(COLUMNS, k.width)
        self.blocks = parts.stack((GatedResidual(k) for _ in range(k.depth)), k, k.width)
        self.head = nn.Linear(k.width, 1)

    def forward(self, x: Tensor) -> Tensor:
        if self.select is not None:
            x = x * self.select(x).softmax(-1) * COLUMNS
        return self.head(self.blocks(self.embed(x)))


FAMILY = Family(
    "grn",
    "table_regression",
    GatedRegressor,
    Knobs(2, 32, act="elu", norm="ln", skip=True),
    common={
        "width": [24, 32, 48],
        "style": ["", "", "", "select"],
        "act": ["elu", "elu", "relu", "gelu"],
        "norm": "ln",
        "skip": True,
    },
    usual=[
        {"depth": [2, 3, 4], "start": ["default", "default", "xavier"], "dropout": [0.0, 0.1]},
        {"depth": [1, 2, 3, 4], "start": [*knobs.SOUND, "sd0.02"], "quirk": knobs.BRANCHES},
        {"depth": [2, 3], "start": ["default", "xavier"], "norm": ["none", "bn", "rms"]},
    ],
    bold=[
        {"depth": [3, 5, 7], "norm": "none", "start": ["he", *knobs.LARGE]},
        {"depth": [2, 4, 6], "skip": False, "norm": ["ln", "none"], "start": knobs.SOUND},
        {"depth": [2, 4, 6], "start": ["sd0.001", *knobs.LARGE]},
    ],
    harsh=[
        {"depth": [6, 8], "skip": False, "norm": "none", "start": ["default", "sd0.02"]},
        {"depth": [6, 9], "skip": False, "start": ["he", "he2"]},
        {"depth": [3, 6], "start": knobs.HUGE},
        {"depth": [2, 3], "norm": ["ln", "none"], "scale": "raw"},
    ],
    more="huhuhhuhuhhuhuh",
    mistakes=knobs.MISTAKES,
)
