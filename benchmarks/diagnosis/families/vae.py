"""Autoencoders of convolutions and transposed convolutions, with a plain or a sampled code."""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs

CODE = 12


def unit(k: Knobs, conv: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return parts.chain(conv, parts.norm(k, conv.out_channels, 2), parts.act(k))


class ConvAutoencoder(nn.Module):
    """`depth` counts each half's convolutions. The loss is the reconstruction's alone."""

    def __init__(self, k: Knobs) -> None:
        super().__init__()
        thin, wide, code = k.width // 2, k.width, 1 if k.quirk == "one_unit" else CODE
        self.encoder = parts.chain(
            unit(k, nn.Conv2d(1, thin, 4, 2, 1)),
            unit(k, nn.Conv2d(thin, wide, 4, 2, 1)),
            *(unit(k, nn.Conv2d(wide, wide, 3, 1, 1)) for _ in range(k.depth - 2)),
            nn.Flatten(),
            parts.dropout(k),
        )
        self.mean = nn.Linear(4 * wide, code)
        self.log_variance = nn.Linear(4 * wide, code) if k.style == "sampled" else None
        self.decoder = nn.Sequential(
            nn.Linear(code, 4 * wide),
            parts.act(k),
            nn.Unflatten(1, (wide, 2, 2)),
            *(unit(k, nn.ConvTranspose2d(wide, wide, 3, 1, 1)) for _ in range(k.depth - 2)),
            unit(k, nn.ConvTranspose2d(wide, thin, 4, 2, 1)),
        )
        self.head = nn.ConvTranspose2d(thin, 1, 4, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        features = self.encoder(x)
        code = self.mean(features)
        if self.log_variance is not None and self.training:
            code = code + torch.randn_like(code) * torch.exp(0.5 * self.log_variance(features))
        return self.head(self.decoder(code))


FAMILY = Family(
    "vae",
    "image_reconstruction",
    ConvAutoencoder,
    Knobs(2, 16, "plain"),
    common={
        "width": [16, 20],
        "style": ["plain", "sampled"],
        "act": knobs.RECTIFIERS,
        "scale": ["std", "std", "unit"],
    },
    usual=[
        {
            "depth": [2, 2, 3],
            "act": [*knobs.RECTIFIERS, "elu", "tanh"],
            "start": knobs.SOUND,
            "quirk": knobs.HEADS,
        },
        {
            "depth": [2, 3, 4],
            "start": [*knobs.SOUND, "sd0.02"],
            "norm": ["bn", "bn", "gn"],
            "dropout": [0.0, 0.0, 0.1],
        },
    ],
    bold=[
        {"depth": [5, 7, 9], "act": knobs.ANY_ACT, "start": ["default", "xavier"]},
        {"depth": [3, 4, 6], "act": knobs.ANY_ACT, "start": knobs.SMALL},
        {"depth": [2, 3, 5], "act": knobs.ANY_ACT, "start": knobs.LARGE},
        {"depth": [3, 5], "start": ["sd0.001", *knobs.HUGE], "norm": ["bn", "gn"]},
    ],
    harsh=[
        {"depth": [10, 13], "act": knobs.ANY_ACT},
        {"depth": [5, 7], "act": "sigmoid", "start": knobs.SOUND},
        {"depth": [3, 4, 6], "act": ["tanh", "gelu", "relu"], "start": ["he2", "he3"]},
        {"depth": [2, 3], "style": "sampled", "start": knobs.SOUND, "scale": "raw"},
    ],
    more="uhuhuhuuhuhuhuh",
    mistakes=knobs.MISTAKES,
)
