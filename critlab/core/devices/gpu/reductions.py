"""The probes' sums. They are in float64, whose range holds any product of two float32s."""

from numba import cuda

from critlab.core.devices.gpu.kernel import (
    GROUPS,
    SCRATCH,
    Doubles,
    Floats,
    double,
    kernel,
    split,
    total,
)
from critlab.core.devices.interface import LANES

GRAM_TILE = 4


@kernel()
def squared_norms(tensor: Floats, out: Doubles, features: int, parts: int, length: int) -> None:
    """A CTA takes one part of the features of one pack."""
    scratch = cuda.shared.array(SCRATCH, double)
    group, lane = split(cuda.threadIdx.x, LANES)
    pack, part = split(cuda.blockIdx.x, parts)
    result = 0.0
    for f in range(part * length + group, min((part + 1) * length, features), GROUPS):
        value = double(tensor[(pack * features + f) * LANES + lane])
        result += value * value
    result = total(scratch, result, lane, group)
    if group == 0:
        out[cuda.blockIdx.x * LANES + lane] = result


@kernel()
def gram(tensor: Floats, out: Doubles, features: int, packs: int) -> None:
    """A CTA takes one tile on or above the diagonal, for all lanes, and writes its mirror too."""
    scratch = cuda.shared.array(SCRATCH, double)
    sums = cuda.local.array((GRAM_TILE, GRAM_TILE), double)
    values = cuda.local.array((2, GRAM_TILE), double)
    group, lane = split(cuda.threadIdx.x, LANES)
    top, left = split(cuda.blockIdx.x, (packs + GRAM_TILE - 1) // GRAM_TILE)
    top, left = top * GRAM_TILE, left * GRAM_TILE
    if top > left:
        return
    for i in range(GRAM_TILE):
        for j in range(GRAM_TILE):
            sums[i, j] = 0
    for f in range(group, features, GROUPS):
        for i in range(GRAM_TILE):
            values[0, i] = tensor[(min(top + i, packs - 1) * features + f) * LANES + lane]
            values[1, i] = tensor[(min(left + i, packs - 1) * features + f) * LANES + lane]
        for i in range(GRAM_TILE):
            for j in range(GRAM_TILE):
                sums[i, j] += values[0, i] * values[1, j]
    for i in range(GRAM_TILE):
        for j in range(GRAM_TILE):
            result = total(scratch, sums[i, j], lane, group)
            if (group == 0) & (top + i <= left + j) & (left + j < packs):
                out[(lane * packs + top + i) * packs + left + j] = result
                out[(lane * packs + left + j) * packs + top + i] = result
