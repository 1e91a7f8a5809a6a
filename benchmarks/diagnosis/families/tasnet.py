"""Conv-TasNet: a learnt filter bank, a mask for each source, and a decoder back to the waveform."""

from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

SOURCES, FILTERS, WINDOW = 2, 24, 8
MASKS = {"sigmoidmask": nn.Sigmoid, "relumask": nn.ReLU, "softmaxmask": lambda: nn.Softmax(1)}


class SeparableBlock(nn.Module):
    def __init__(self, k: Knobs, dilation: int) -> None:
        super().__init__()
        self.skip, hidden, bias = k.skip, 2 * k.width, k.norm == "none"
        self.layers = parts.chain(
            nn.Conv1d(k.width, hidden, 1, bias=bias),
            parts.act(k),
            parts.norm(k, hidden, 1),
            nn.Conv1d(hidden, hidden, 3, 1, dilation, dilation, groups=hidden, bias=bias),
            parts.act(k),
            parts.norm(k, hidden, 1),
            nn.Conv1d(hidden, k.width, 1, bias=bias),
        )

    def branch_ends(self) -> list[nn.Module]:
        return [self.layers[-1]]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x) if self.skip else self.layers(x)


class ConvTasNet(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv1d(1, FILTERS, WINDOW, WINDOW // 2, bias=False), nn.ReLU()
        )
        blocks = (SeparableBlock(k, 2 ** (i % 3)) for i in range(k.depth))
        self.separator = parts.chain(
            parts.norm(k, FILTERS, 1),
            nn.Conv1d(FILTERS, k.width, 1),
            parts.stack(blocks, k, k.width, 1),
            parts.act(k),
            nn.Conv1d(k.width, SOURCES * FILTERS, 1),
        )
        self.mask = MASKS[k.style]()
        self.head = nn.ConvTranspose1d(FILTERS, 1, WINDOW, WINDOW // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        mixture = self.encoder(x)
        masks = self.mask(self.separator(mixture).unflatten(1, (SOURCES, FILTERS)))
        return self.head((masks * mixture[:, None]).flatten(0, 1)).view(len(x), SOURCES, -1)


FAMILY = Family(
    "tasnet",
    "mixed_tones",
    ConvTasNet,
    Knobs(1, 16, "sigmoidmask", "prelu", norm="ln", skip=True),
    common={
        "width": [12, 16],
        "style": ["sigmoidmask", "sigmoidmask", "relumask", "relumask", "softmaxmask"],
        "act": ["prelu", "prelu", "relu"],
        "skip": True,
    },
    usual=[
        {"depth": [1, 2, 2, 3], "norm": "ln", "start": ["default", "default", "xavier"]},
        {
            "depth": [1, 2],
            "norm": ["ln", "bn", "none"],
            "start": knobs.SOUND,
            "scale": ["std", "std", "x0.1"],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [3, 4], "act": knobs.ANY_ACT, "start": knobs.SOUND, "skip": [True, False]},
        {"depth": [2, 3], "start": knobs.SMALL, "norm": ["none", "ln"], "skip": [True, False]},
        {"depth": [1, 2], "start": knobs.LARGE, "norm": ["none", "ln"]},
    ],
    harsh=[
        {"depth": [4, 6], "style": "relumask", "skip": False, "start": ["sd0.02", "sd0.001"]},
        {"depth": [2, 3], "start": ["he3", "he5", "sd1"]},
        {"depth": [1, 2], "norm": ["ln", "none"], "start": knobs.SOUND, "scale": "raw"},
    ],
    mistakes=knobs.MISTAKES,
    more="huhuhhuhuhuuhuh",
    split="extra",
)
