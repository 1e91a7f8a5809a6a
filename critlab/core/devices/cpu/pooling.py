"""2×2 max-pooling. The forward pass is the jvp with the input as its tangent."""

from critlab.core.devices.cpu.kernel import Kernel, Task, share
from critlab.core.devices.cpu.lowering import helper
from critlab.core.devices.cpu.simd import Vector, load, splat, store_before, where
from critlab.core.devices.interface import LANES, Array


@helper
def _winners(x: Array, at: int, right: int, down: int) -> tuple[Vector, Vector, Vector]:
    """Whether the right entry wins the upper row, and the lower row, and whether that row wins."""
    a, b = load(x, at), load(x, at + right)
    c, d = load(x, at + down), load(x, at + down + right)
    return b > a, d > c, where(d > c, d, c) > where(b > a, b, a)


@Kernel
def pick(task: Task, inputs: Array, tangents: Array, picked: Array) -> None:
    """From each window of `tangents`, the entry where the input is largest."""
    packs, height, width, channels, lanes = picked.shape
    right, down = channels * lanes, inputs.shape[2] * channels * lanes
    for line in share(task, packs * height):
        pack, row = divmod(line, height)
        x, values = inputs[pack % len(inputs)], tangents[pack]
        for column in range(width):
            start = (line * width + column) * right
            for offset in range(0, right, LANES):
                at = 2 * (row * down + column * right) + offset
                upper, lower, second = _winners(x, at, right, down)
                above = where(upper, load(values, at + right), load(values, at))
                below = where(lower, load(values, at + down + right), load(values, at + down))
                # NaN never wins a comparison, but an overflow must not be hidden.
                others = load(x, at + right) + load(x, at + down) + load(x, at + down + right)
                value = where(second, below, above) + others * 0
                store_before(picked, start + offset, start + right, value)


@Kernel
def spread(task: Task, inputs: Array, picked: Array, cotangents: Array) -> None:
    """The transpose of `pick`."""
    packs, height, width, channels, lanes = picked.shape
    right, down = channels * lanes, inputs.shape[2] * channels * lanes
    for pack in share(task, packs):
        x, values = inputs[pack % len(inputs)], cotangents[pack]
        if cotangents.size != 4 * picked.size:
            for at in range(0, values.size, LANES):
                store_before(values, at, values.size, splat(0))
        for row in range(height):
            for column in range(width):
                corner = 2 * (row * down + column * right)
                start, end = ((pack * height + row) * width + column) * right, corner + right
                for at in range(corner, end, LANES):
                    value = load(picked, start + at - corner)
                    upper, lower, second = _winners(x, at, right, down)
                    above, below = where(second, 0, value), where(second, value, 0)
                    store_before(values, at, end, where(upper, 0, above))
                    store_before(values, at + right, end + right, where(upper, above, 0))
                    store_before(values, at + down, end + down, where(lower, 0, below))
                    across = down + right
                    store_before(values, at + across, end + across, where(lower, below, 0))
