"""A plain ReLU network: critlab sweep depth=2,8,24 scheme=he,xavier --model critlab.examples.mlp"""

import math
from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

SCHEMES: dict[str, Callable[[Tensor], object]] = {
    "he": nn.init.kaiming_normal_,
    "xavier": nn.init.xavier_normal_,
    "orthogonal": partial(nn.init.orthogonal_, gain=math.sqrt(2)),
}


def build(
    input_shape: tuple[int, ...],
    num_classes: int,
    depth: int = 4,
    width: int = 48,
    scheme: str = "he",
) -> nn.Module:
    """`depth` dense layers, whose weights are drawn by `scheme`."""
    if scheme not in SCHEMES:
        raise ValueError(f"scheme must be one of {', '.join(SCHEMES)}, not {scheme!r}")
    model = nn.Sequential(nn.Flatten())
    for inputs in [math.prod(input_shape), *[width] * (depth - 1)]:
        dense = nn.Linear(inputs, width)
        SCHEMES[scheme](dense.weight)
        nn.init.zeros_(dense.bias)
        model.extend([dense, nn.ReLU()])
    return model.append(nn.Linear(width, num_classes))
