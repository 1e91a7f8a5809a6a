"""2×2 max-pooling. The forward pass is the jvp with the input as its tangent."""

from numba import prange

from critlab.core.devices.cpu.compile import helper, kernel, signed
from critlab.core.devices.cpu.simd import Vector, load, splat, store, where
from critlab.core.devices.interface import LANES, Array


@kernel
def pick(x: Array, values: Array, picked: Array) -> None:
    """From each window of `values`, the entry where `x` is largest."""
    for pack in prange(len(values)):
        _pick_pack(x, values[pack], picked[pack], pack)


@kernel
def spread(x: Array, picked: Array, values: Array) -> None:
    """The transpose of `pick`."""
    for pack in prange(len(values)):
        _spread_pack(x, picked[pack], values[pack], pack)


@helper
def _winners(x: Array, at: int, right: int, down: int) -> tuple[Vector, Vector, Vector]:
    """Whether the right entry wins the upper row, and the lower row, and whether that row wins."""
    a, b = load(x, at), load(x, at + right)
    c, d = load(x, at + down), load(x, at + down + right)
    return b > a, d > c, where(d > c, d, c) > where(b > a, b, a)


@helper
def _pick_pack(inputs: Array, values: Array, picked: Array, pack: int) -> None:
    x = inputs[signed(pack) % len(inputs)]
    height, width, channels, _ = picked.shape
    right, down = channels * LANES, x.shape[1] * channels * LANES
    for pixel in range(height * width):
        corner = 2 * (pixel // width * down + pixel % width * right)
        for offset in range(0, right, LANES):
            at = corner + offset
            upper, lower, second = _winners(x, at, right, down)
            above = where(upper, load(values, at + right), load(values, at))
            below = where(lower, load(values, at + down + right), load(values, at + down))
            # NaN never wins a comparison, but an overflow must not be hidden.
            nan_or_zero = (
                load(x, at + right) + load(x, at + down) + load(x, at + down + right)
            ) * 0
            store(picked, pixel * right + offset, where(second, below, above) + nan_or_zero)


@helper
def _spread_pack(inputs: Array, picked: Array, values: Array, pack: int) -> None:
    x = inputs[signed(pack) % len(inputs)]
    height, width, channels, _ = picked.shape
    right, down = channels * LANES, x.shape[1] * channels * LANES
    if values.size != 4 * picked.size:
        for at in range(0, values.size, LANES):
            store(values, at, splat(0))
    for pixel in range(height * width):
        corner = 2 * (pixel // width * down + pixel % width * right)
        for offset in range(0, right, LANES):
            at, value = corner + offset, load(picked, pixel * right + offset)
            upper, lower, second = _winners(x, at, right, down)
            above, below = where(second, 0, value), where(second, value, 0)
            store(values, at, where(upper, 0, above))
            store(values, at + right, where(upper, above, 0))
            store(values, at + down, where(lower, 0, below))
            store(values, at + down + right, where(lower, below, 0))
