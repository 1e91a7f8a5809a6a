"""PatchTST: each series is cut into patches, encoded by attention and forecast on its own."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

PAST, FUTURE, PATCH, HEADS = 16, 4, 4, 2


class TokenNorm(nn.Module):
    """A batch norm, the paper's choice, counts every token as a sample."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.norm = parts.norm(k, k.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x.flatten(0, 1)).view(x.shape)


class EncoderLayer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.pre = k.skip, k.place == "pre"
        self.qkv, self.out = nn.Linear(k.width, 3 * k.width), nn.Linear(k.width, k.width)
        self.mlp = nn.Sequential(
            nn.Linear(k.width, 2 * k.width), parts.act(k), nn.Linear(2 * k.width, k.width)
        )
        self.norms, self.drop = nn.ModuleList(TokenNorm(k) for _ in range(2)), parts.dropout(k)

    def branch_ends(self) -> list[nn.Module]:
        return [self.out, self.mlp[-1]]

    def attend(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))

    def forward(self, x: Tensor) -> Tensor:
        for branch, norm in zip((self.attend, self.mlp), self.norms, strict=True):
            out = self.drop(branch(norm(x) if self.pre else x))
            x = x + out if self.skip else out
            x = x if self.pre else norm(x)
        return x


class PatchTST(nn.Module):
    """With `revin`, each series is standardised, and its forecast gets the units back."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.revin, patches = k.style == "revin", PAST // PATCH
        self.embed = nn.Linear(PATCH, k.width)
        self.position = nn.Parameter(torch.empty(patches, k.width).uniform_(-0.02, 0.02))
        self.encoder = parts.stack((EncoderLayer(k) for _ in range(k.depth)), k, k.width)
        self.head = nn.Linear(patches * k.width, FUTURE)

    def forecast(self, x: Tensor) -> Tensor:
        tokens = self.embed(x.mT.reshape(-1, PAST // PATCH, PATCH)) + self.position
        return self.head(self.encoder(tokens).flatten(1)).view(len(x), -1, FUTURE).mT

    def forward(self, x: Tensor) -> Tensor:
        if not self.revin:
            return self.forecast(x)
        variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
        deviation = (variance + 1e-5).sqrt()
        return self.forecast((x - mean) / deviation) * deviation + mean


FAMILY = Family(
    "patchtst",
    "forecast",
    PatchTST,
    Knobs(1, 16, "revin", "gelu", norm="bn", place="post", skip=True),
    common={
        "width": [16, 24],
        "style": ["revin", "revin", "plain"],
        "act": ["gelu", "gelu", "relu"],
        "norm": ["bn", "bn", "ln"],
        "place": ["post", "post", "pre"],
        "skip": True,
    },
    usual=[
        {"depth": [1, 2], "dropout": [0.0, 0.0, 0.1]},
        {
            "depth": [1, 2],
            "start": [*knobs.SOUND, "sd0.02"],
            "quirk": [*knobs.HEADS, "zero_branch"],
        },
    ],
    bold=[
        {"depth": [2, 4], "norm": "none", "start": ["default", "he", *knobs.LARGE]},
        {"depth": [2, 3], "skip": False, "norm": ["bn", "ln", "none"], "start": knobs.SOUND},
        {"depth": [1, 3], "start": ["sd0.001", *knobs.LARGE]},
    ],
    harsh=[
        {"depth": [3, 4], "skip": False, "norm": ["ln", "none"], "start": ["default", "sd0.02"]},
        {"depth": [2, 3], "norm": "none", "start": ["he2", "he3", "sd1"]},
        {"depth": [2, 3], "start": knobs.HUGE},
    ],
    # Raw inputs would put RevIN's forecasts in other units than the targets.
    mistakes=[
        *knobs.WEIGHT_MISTAKES,
        {"style": "plain", "scale": ["raw", "raw", "x1000", "x0.0001"]},
    ],
    more="huhuhhuhuhuuhuh",
    split="extra",
)
