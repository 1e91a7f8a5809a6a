"""Dense autoencoders that narrow to a code of 12 numbers and widen again."""

from itertools import pairwise

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

PIXELS, CODE = 49, 12


def layers(k: Knobs, sizes: list[int]) -> list[nn.Module]:
    return [
        module
        for a, b in pairwise(sizes)
        for module in (nn.Linear(a, b), parts.norm(k, b), parts.act(k))
    ]


class Autoencoder(nn.Module):
    """`depth` counts the hidden layers of each half."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        last = k.width // 2 if k.style == "taper" else k.width
        sizes = [round(k.width + (last - k.width) * i / k.depth) for i in range(k.depth)]
        code = 1 if k.quirk == "one_unit" else CODE
        self.encoder = parts.chain(
            parts.dropout(k), *layers(k, [PIXELS, *sizes]), nn.Linear(sizes[-1], code)
        )
        self.decoder = parts.chain(*layers(k, [code, *reversed(sizes)]))
        self.head = nn.Linear(k.width, PIXELS)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.decoder(self.encoder(x)))


FAMILY = Family(
    "autoencoder",
    "reconstruction",
    Autoencoder,
    Knobs(2, 64, "taper"),
    common={
        "width": [48, 64, 96],
        "style": ["taper", "even"],
        "act": knobs.RECTIFIERS,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [1, 2, 3],
            "act": knobs.ANY_ACT[:-1],
            "start": [*knobs.SOUND, "sd0.02"],
            "dropout": [0.0, 0.0, 0.1],
            "quirk": knobs.HEADS,
        },
        {"depth": [1, 2, 3], "start": knobs.SOUND, "norm": ["bn", "ln"]},
        {"depth": [3, 4, 6], "act": ["selu", "elu", "tanh"], "start": ["lecun", "orth", "xavier"]},
    ],
    bold=[
        {"depth": [6, 9, 14, 20], "act": knobs.ANY_ACT, "start": ["default", "xavier"]},
        {"depth": [3, 5, 8, 12], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {"depth": [2, 4, 6, 10], "act": knobs.ANY_ACT, "start": knobs.LARGE},
        {"depth": [10, 16, 24], "start": knobs.SOUND, "norm": ["bn", "ln"]},
    ],
    harsh=[
        {"depth": [12, 16, 24], "act": knobs.ANY_ACT},
        {"depth": [5, 8], "act": "sigmoid", "start": knobs.SOUND},
        {"depth": [4, 6, 10], "act": ["tanh", "gelu", "relu"], "start": ["he2", "he3"]},
        {"depth": [24, 32], "start": knobs.SOUND, "norm": ["bn", "ln"]},
    ],
    more="uhuhuhubuhuhuhu",
    mistakes=knobs.MISTAKES,
)
