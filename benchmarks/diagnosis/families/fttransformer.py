"""Attention over a table's columns: all in FT-Transformer, the categories in TabTransformer."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

NUMBERS, CATEGORIES, VALUES, CLASSES, HEADS = 4, 3, 6, 3, 2


class Block(nn.Module):
    """The feed-forward layer is gated: ReGLU or GEGLU, by the activation."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.pre = k.skip, k.place != "post"
        self.attention = nn.MultiheadAttention(k.width, HEADS, k.dropout, batch_first=True)
        self.up, self.down = nn.Linear(k.width, 4 * k.width), nn.Linear(2 * k.width, k.width)
        self.norms = nn.ModuleList(parts.norm(k, k.width) for _ in range(2))
        self.act, self.drop = parts.act(k), parts.dropout(k)

    def branch_ends(self) -> list[nn.Module]:
        return [self.attention.out_proj, self.down]

    def attend(self, x: Tensor) -> Tensor:
        return self.attention(x, x, x, need_weights=False)[0]

    def feed_forward(self, x: Tensor) -> Tensor:
        value, gate = self.up(x).chunk(2, -1)
        return self.down(self.drop(value * self.act(gate)))

    def forward(self, x: Tensor) -> Tensor:
        for branch, norm in zip((self.attend, self.feed_forward), self.norms, strict=True):
            out = branch(norm(x) if self.pre else x)
            x = x + out if self.skip else out
            x = x if self.pre else norm(x)
        return x


class CategoryTokens(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("offsets", VALUES * torch.arange(CATEGORIES))
        self.embed = nn.Embedding(CATEGORIES * VALUES, width)

    def forward(self, rows: Tensor) -> Tensor:
        return self.embed(rows[:, NUMBERS:].long() + self.offsets)


class FTTransformer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.categories, bound = CategoryTokens(k.width), k.width**-0.5
        self.slopes, self.levels, self.summary = (
            nn.Parameter(torch.empty(count, k.width).uniform_(-bound, bound))
            for count in (NUMBERS, NUMBERS, 1)
        )
        nn.init.uniform_(self.categories.embed.weight, -bound, bound)
        self.blocks = nn.Sequential(*(Block(k) for _ in range(k.depth)))
        self.finish = parts.chain(parts.neck(k, k.width), parts.norm(k, k.width), parts.act(k))
        self.head = nn.Linear(k.width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        numbers = x[:, :NUMBERS, None] * self.slopes + self.levels
        tokens = torch.cat([self.summary.expand(len(x), 1, -1), numbers, self.categories(x)], 1)
        return self.head(self.finish(self.blocks(tokens)[:, 0]))


class TabTransformer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.categories = CategoryTokens(k.width)
        self.blocks = nn.Sequential(*(Block(k) for _ in range(k.depth)))
        self.finish = parts.chain(
            nn.Linear(CATEGORIES * k.width + NUMBERS, 2 * k.width),
            parts.act(k),
            parts.neck(k, 2 * k.width),
        )
        self.head = nn.Linear(2 * k.width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        context = self.blocks(self.categories(x)).flatten(1)
        return self.head(self.finish(torch.cat([context, x[:, :NUMBERS]], 1)))


def column_transformer(k: Knobs) -> nn.Module:
    return FTTransformer(k) if k.style == "ft" else TabTransformer(k)


FAMILY = Family(
    "fttransformer",
    "mixed_table",
    column_transformer,
    Knobs(1, 16, "ft", norm="ln", place="pre", skip=True),
    common={
        "width": [16, 16, 24],
        "style": ["ft", "ft", "tab"],
        "act": ["relu", "gelu"],
        "norm": "ln",
        "place": "pre",
        "skip": True,
    },
    usual=[
        {"depth": [1, 2], "style": "ft", "dropout": [0.0, 0.0, 0.1]},
        {
            "depth": [1, 1, 2],
            "start": [*knobs.SOUND, "sd0.02"],
            "place": ["pre", "post"],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [2, 3], "norm": "none", "start": ["default", "he", "sd0.02"]},
        {"depth": [1, 2], "start": knobs.SMALL, "skip": [True, False]},
        {"depth": [1, 2], "start": knobs.LARGE, "place": ["pre", "post"]},
    ],
    harsh=[
        {
            "depth": [3, 4],
            "width": 16,
            "style": "ft",
            "skip": False,
            "norm": ["ln", "none"],
            "start": ["default", "sd0.02"],
        },
        {"depth": [2, 3], "norm": "none", "start": ["he2", "he3", "sd1"]},
        {"depth": [2, 3], "style": "ft", "place": "post", "start": knobs.HUGE},
    ],
    # Other scales would turn the categories' codes into indices that do not exist.
    mistakes=[*knobs.WEIGHT_MISTAKES, {"scale": "raw"}],
    more="huhuhhuhuhuuhuh",
    split="extra",
)
