"""First weights, applied over a finished model as `model.apply` would."""

import math
import re

import torch
from torch import Tensor, nn

from benchmarks.diagnosis.knobs import Knobs

AFFINE = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d)
WEIGHTED = (*AFFINE, nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)


def fill(weight: Tensor, start: str) -> None:
    """`he`, `lecun` and `orth` may end in a factor; `sd` and `const` end in their value."""
    kind, number = re.fullmatch(r"([a-z]+)([\d.]*)", start).groups()
    value, fan_in = float(number or 1), weight[0].numel()
    match kind:
        case "xavier":
            nn.init.xavier_uniform_(weight)
        case "he":
            weight.normal_(0, value * math.sqrt(2 / fan_in))
        case "lecun":
            weight.normal_(0, value / math.sqrt(fan_in))
        case "orth":
            nn.init.orthogonal_(weight, value)
        case "sd":
            weight.normal_(0, value)
        case "const":
            weight.fill_(value)
        case "zeros":
            weight.zero_()
        case "rand":  # torch.rand where torch.randn was meant
            weight.uniform_(0, 1)
        case _:
            raise ValueError(f"no such start: {start}")


def own(module: nn.Module, word: str) -> list[Tensor]:
    return [p for name, p in module.named_parameters(recurse=False) if word in name]


def clear(module: nn.Module) -> None:
    for parameter in module.parameters(recurse=False):
        parameter.zero_()


@torch.no_grad()
def initialise(model: nn.Module, k: Knobs) -> None:
    """Every model has a `head`. A module may define `restart` to have the last word on itself."""
    layers = [m for m in model.modules() if isinstance(m, WEIGHTED)]
    if k.start != "default":
        for layer in layers:
            for weight in own(layer, "weight"):
                fill(weight, k.start)
            for bias in own(layer, "bias"):
                bias.zero_()
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            if k.quirk == "small_embedding":
                module.weight.uniform_(-1e-4, 1e-4)
            elif k.start.startswith(("sd", "zeros", "const")):
                fill(module.weight, k.start)
        if hasattr(module, "restart"):
            module.restart()
    add_quirk(model, [layer for layer in layers if layer is not model.head], k)


def add_quirk(model: nn.Module, hidden: list[nn.Module], k: Knobs) -> None:
    if k.quirk == "zero_head":
        clear(model.head)
    elif k.quirk == "zero_layer":
        clear(hidden[len(hidden) // 2])
    elif k.quirk == "zero_branch":
        for module in model.modules():
            for layer in getattr(module, "branch_ends", list)():
                clear(layer)
    elif k.quirk.startswith("bias"):
        for module in model.modules():
            if module is not model.head:
                for bias in own(module, "bias"):
                    bias.fill_(float(k.quirk.removeprefix("bias")))
