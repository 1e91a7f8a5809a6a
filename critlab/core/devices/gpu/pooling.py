"""2×2 max-pooling. A thread makes one value; `rows` counts the output's values in one lane."""

from numba import cuda

from critlab.core.devices.gpu.kernel import GROUPS, Floats, device_function, kernel, real, split
from critlab.core.devices.interface import LANES


@device_function
def _winner(x: Floats, corner: int, width: int, channels: int) -> int:
    """The offset from `corner` of its window's first largest value. NaN is the largest."""
    best, winner = x[corner], 0
    for place in range(1, 4):
        offset = (place // 2 * width + place % 2) * channels * LANES
        value = x[corner + offset]
        if (value > best) | (value != value):
            best, winner = value, offset
    return winner


@kernel()
def pool(
    dx: Floats, x: Floats, out: Floats, rows: int, packs: int, height: int, width: int, depth: int
) -> None:
    """The value of `dx` where `x` is largest."""
    group, lane = split(cuda.threadIdx.x, LANES)
    index = cuda.blockIdx.x * GROUPS + group
    if index < rows:
        site, channel = split(index, depth)
        line, column = split(site, width // 2)
        pack, row = split(line, height // 2)
        pack_size = height * width * depth * LANES
        corner = ((2 * row * width + 2 * column) * depth + channel) * LANES + lane
        winner = _winner(x, split(pack, packs)[1] * pack_size + corner, width, depth)
        out[index * LANES + lane] = dx[pack * pack_size + corner + winner]


@kernel()
def pool_back(
    dy: Floats, x: Floats, out: Floats, rows: int, packs: int, height: int, width: int, depth: int
) -> None:
    group, lane = split(cuda.threadIdx.x, LANES)
    index = cuda.blockIdx.x * GROUPS + group
    if index < rows:
        site, channel = split(index, depth)
        line, column = split(site, width)
        pack, row = split(line, height)
        result = real(0)
        if (row // 2 < height // 2) & (column // 2 < width // 2):
            own_site = (split(pack, packs)[1] * height + row) * width + column
            offset = (row % 2 * width + column % 2) * depth * LANES
            corner = (own_site * depth + channel) * LANES + lane - offset
            if _winner(x, corner, width, depth) == offset:
                pooled_site = (pack * (height // 2) + row // 2) * (width // 2) + column // 2
                result = dy[(pooled_site * depth + channel) * LANES + lane]
        out[index * LANES + lane] = result
