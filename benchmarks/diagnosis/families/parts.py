"""Small pieces that several families share."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis.knobs import Knobs


class Sin(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.sin(x)


MODULES: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "leaky": nn.LeakyReLU,
    "prelu": nn.PReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "softplus": nn.Softplus,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "sine": Sin,
}
FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "leaky": F.leaky_relu,
    "gelu": F.gelu,
    "silu": F.silu,
    "elu": F.elu,
    "selu": F.selu,
    "softplus": F.softplus,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


def act(k: Knobs) -> nn.Module:
    return MODULES[k.act]()


def norm(k: Knobs, width: int, axes: int = 0) -> nn.Module:
    """`axes` counts the spatial axes after the channels; with none, features come last."""
    match k.norm:
        case "none":
            return nn.Identity()
        case "bn":
            return (nn.BatchNorm2d if axes == 2 else nn.BatchNorm1d)(width)
        case "ln":
            return nn.GroupNorm(1, width) if axes else nn.LayerNorm(width)
        case "gn":
            return nn.GroupNorm(4 if width % 4 == 0 else 1, width)
        case "rms":
            return nn.RMSNorm(width, eps=1e-6)
    raise ValueError(f"no such norm: {k.norm}")


def dropout(k: Knobs) -> nn.Module:
    return nn.Dropout(k.dropout) if k.dropout else nn.Identity()


def chain(*modules: nn.Module) -> nn.Sequential:
    return nn.Sequential(*(m for m in modules if not isinstance(m, nn.Identity)))


class Scale(nn.Module):
    def __init__(self, value: float, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.full(shape, value))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


def branch_scale(k: Knobs, width: int, axes: int = 0) -> nn.Module:
    """ReZero or LayerScale, for the end of a residual branch."""
    if k.quirk == "rezero":
        return Scale(0.0, (1,))
    if k.quirk == "layerscale":
        return Scale(1e-5, (width, *[1] * axes))
    return nn.Identity()


def neck(k: Knobs, width: int, axes: int = 0) -> nn.Module:
    """A squeeze through one unit, if that is the network's mistake."""
    if k.quirk != "one_unit":
        return nn.Identity()
    if not axes:
        return nn.Sequential(nn.Linear(width, 1), act(k), nn.Linear(1, width))
    conv = nn.Conv2d if axes == 2 else nn.Conv1d
    return nn.Sequential(conv(width, 1, 1), act(k), conv(1, width, 1))


def stack(blocks: Iterable[nn.Module], k: Knobs, width: int, axes: int = 0) -> nn.Sequential:
    """The blocks in a row, with the neck, if any, half way."""
    blocks = list(blocks)
    blocks.insert((len(blocks) + 1) // 2, neck(k, width, axes))
    return chain(*blocks)
