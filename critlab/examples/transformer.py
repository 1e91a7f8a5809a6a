"""A small vision transformer: critlab --model critlab.examples.transformer:build --set depth=4"""

import math

import torch
from torch import Tensor, nn

PATCHES_A_SIDE = 3


class Transformer(nn.Module):
    def __init__(self, shape: tuple[int, ...], classes: int, width: int, blocks: list[nn.Module]):
        super().__init__()
        channels, *sides = shape
        patch = math.ceil(min(sides) / PATCHES_A_SIDE)
        padding = math.ceil(-min(sides) % patch / 2)
        tokens = math.prod((side + 2 * padding) // patch for side in sides)
        self.embed = nn.Conv2d(channels, width, patch, patch, padding)
        self.positions = nn.Parameter(0.2 * torch.randn(tokens, width))
        self.blocks = nn.Sequential(*blocks)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.embed(images).flatten(2).mT + self.positions
        scores: Tensor = self.head(self.blocks(tokens).mean(1))
        return scores


def build(
    input_shape: tuple[int, ...],
    num_classes: int,
    depth: int = 3,
    width: int = 48,
    heads: int = 4,
    pre_norm: bool = True,
    dropout: float = 0.0,
) -> nn.Module:
    """Without `pre_norm`, each norm follows its sum, as in the first transformers."""
    blocks: list[nn.Module] = [
        nn.TransformerEncoderLayer(
            width, heads, 2 * width, dropout, "gelu", batch_first=True, norm_first=pre_norm
        )
        for _ in range(depth)
    ]
    return Transformer(input_shape, num_classes, width, blocks)
