"""Decoders with no biases, rotary positions, shared keys and a gated feed-forward layer.

The styles are Llama's block, Gemma's with a norm on each side of a branch, and PaLM's parallel one.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis import knobs
from benchmarks.diagnosis.families import parts
from benchmarks.diagnosis.knobs import Family, Knobs
from benchmarks.diagnosis.tasks import LETTERS

CONTEXT, HEADS, KEY_HEADS = 16, 4, 2


class GroupedAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.size = width // HEADS
        self.q_proj, self.o_proj = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k_proj = nn.Linear(width, KEY_HEADS * self.size, bias=False)
        self.v_proj = nn.Linear(width, KEY_HEADS * self.size, bias=False)
        speeds = 10_000 ** -(torch.arange(0, self.size, 2) / self.size)
        self.register_buffer("angles", torch.outer(torch.arange(CONTEXT), speeds).repeat(1, 2))

    def rotate(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * self.angles.cos() + torch.cat([-second, first], -1) * self.angles.sin()

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            project(x).unflatten(2, (-1, self.size)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        k, v = (t.repeat_interleave(HEADS // KEY_HEADS, 1) for t in (self.rotate(k), v))
        out = F.scaled_dot_product_attention(self.rotate(q), k, v, is_causal=True)
        return self.o_proj(out.transpose(1, 2).flatten(2))


class GatedMLP(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        hidden, self.act = 8 * k.width // 3, parts.act(k)
        self.gate_proj, self.up_proj = (nn.Linear(k.width, hidden, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(hidden, k.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(self.act(self.gate_proj(x)) * self.up_proj(x))


class DecoderLayer(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.skip, self.parallel = k.skip, k.style == "palm"

        def branch(inner: nn.Module) -> nn.Sequential:
            after = parts.norm(k, k.width) if k.style == "gemma" else nn.Identity()
            return parts.chain(parts.norm(k, k.width), inner, after, parts.dropout(k))

        self.attention, self.mlp = branch(GroupedAttention(k.width)), branch(GatedMLP(k))

    def branch_ends(self) -> list[nn.Module]:
        return [m for name, m in self.named_modules() if name.endswith(("o_proj", "down_proj"))]

    def forward(self, x: Tensor) -> Tensor:
        if self.parallel:
            out = self.attention(x) + self.mlp(x)
            return x + out if self.skip else out
        for branch in (self.attention, self.mlp):
            x = x + branch(x) if self.skip else branch(x)
        return x


class Decoder(nn.Module):
    def __init__(self, k: Knobs) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(LETTERS, k.width)
        self.embed_scale = k.width**0.5 if k.style == "gemma" else 1.0
        self.layers = parts.stack((DecoderLayer(k) for _ in range(k.depth)), k, k.width)
        self.norm, self.head = parts.norm(k, k.width), nn.Linear(k.width, LETTERS, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.norm(self.layers(self.embed_tokens(ids) * self.embed_scale)))


FAMILY = Family(
    "llama",
    "long_next_token",
    Decoder,
    Knobs(2, 32, "llama", "silu", norm="rms", skip=True),
    common={
        "width": [24, 32],
        "style": ["gemma", "palm", "llama", "llama"],
        "act": ["silu", "silu", "gelu"],
        "norm": "rms",
        "skip": True,
    },
    usual=[
        {"depth": [2, 3, 4], "start": ["sd0.02", "sd0.02", "default"]},
        {"depth": [1, 2, 3], "start": knobs.SOUND, "dropout": [0.0, 0.1], "norm": ["rms", "ln"]},
        {"depth": [2, 3], "quirk": ["", "zero_head", "zero_branch", "small_embedding"]},
    ],
    bold=[
        {"depth": [2, 3, 5], "norm": "none", "start": ["xavier", "he", *knobs.LARGE]},
        {"depth": [2, 3, 5], "skip": False, "start": [*knobs.SOUND, "sd0.02"]},
        {"depth": [2, 4], "start": ["sd0.001", *knobs.LARGE, *knobs.HUGE]},
    ],
    harsh=[
        {"depth": [2, 3], "norm": "none", "skip": False, "start": ["default", "xavier", "sd0.02"]},
        {"depth": [3, 4], "norm": "none", "start": ["he", "he1.5"]},
        {"depth": [5, 6], "skip": False, "start": ["default", "he"]},
        {"depth": [3, 5], "start": ["he10", "sd3"]},
    ],
    more="huhuhhuhuhhuhuh",
    # With no biases, a wrong bias is not a mistake that can be made.
    mistakes=[
        {"start": ["zeros", "const0.01", "const1"]},
        {"start": "rand"},
        {"quirk": ["zero_layer", "one_unit"]},
        {"skip": False},
    ],
)
