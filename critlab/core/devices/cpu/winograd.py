"""3×3 convolution with 16 products for each 2×2 block of outputs, in place of 36.

    block = Aᵀ·[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]·A

for a kernel g and the 4×4 inputs d (Winograd's F(2×2, 3×3); Lavin and Gray 2016). The sum over
channels is one matrix product for each of the 16 points. Larger blocks would save more, but this
one rounds no worse than the plain sum, and an output depends on no pixel outside its kernel.
"""

import numpy as np

from critlab.core.devices.cpu.kernel import Kernel, Task, part, parts_of, share
from critlab.core.devices.cpu.lowering import helper
from critlab.core.devices.cpu.runtime import NOTHING, Runtime
from critlab.core.devices.cpu.simd import clear, load, store
from critlab.core.devices.cpu.tiles import (
    INLINE_COLUMNS,
    INLINE_ROWS,
    NO_STREAM,
    PRODUCT_COLUMNS,
    PRODUCT_ROWS,
    inline_tile,
    product_tile,
    stream,
)
from critlab.core.devices.cpu.transforms import two_sided
from critlab.core.devices.cpu.transpose import transpose_tile
from critlab.core.devices.interface import LANES, Array

_B_T = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_A_T = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
_from_inputs, _from_kernel, _to_outputs, _from_outputs, _to_kernel = (
    two_sided(matrix.tolist()) for matrix in (_B_T, _G, _A_T, _A_T.T, _G.T)
)
_POINTS = 16
_BIAS_POINT = 5  # the one that every output of a block takes once
_GRADIENT_BLOCKS = 4  # summed in registers at a time
_SQUARE = LANES * LANES


def pays(shape: tuple[int, ...], size: tuple[int, int], transform_cost: int) -> bool:
    """For a weight of this shape. A channel's transform costs so many products a point."""
    c_out, side, _, c_in = shape
    blocks = parts_of(size[0], 2) * parts_of(size[1], 2)
    products = c_in * parts_of(c_out, INLINE_ROWS) * INLINE_ROWS + transform_cost * (c_in + c_out)
    plain = (3 * size[0] - 2) * (3 * size[1] - 2) * c_in * c_out
    return side == 3 and _POINTS * blocks * products < 0.9 * plain


def convolve(
    runtime: Runtime, x: Array, flipped: Array, bias: Array, pad: int, size: tuple[int, int]
) -> Array:
    """With the weights `flipped`: (c_in, 3, 3, c_out), and turned by 180°."""
    c_in, _, _, c_out = flipped.shape
    z, padded = runtime.empty((len(x), *size, c_out, LANES)), parts_of(c_out, LANES) * LANES
    weights = runtime.empty((_POINTS, c_in + 1, padded))
    runtime.launch(
        _weights, runtime.tasks(c_in, weights.size // 4), flipped, weights, NOTHING[None]
    )
    groups = parts_of(_count_blocks(z), INLINE_COLUMNS)
    tasks = runtime.tasks(groups, _count_blocks(z) * weights.size)
    channels = max(c_in, padded)
    # One vector more keeps the points out of each other's cache sets.
    points = runtime.scratch("points", tasks, _POINTS + 1, INLINE_COLUMNS * channels + 1, LANES)
    spares = runtime.scratch("spares", tasks, 2, channels * LANES)
    runtime.launch(_convolve, tasks, x, weights, bias, pad, points, spares, z)
    return z


def write_partials(runtime: Runtime, x: Array, dz: Array, pad: int, partials: Array) -> None:
    """Of the weight's gradient: (strips, c_out, 3, 3, vectors of input channels, LANES)."""
    strips, c_out, _, _, vectors, _ = partials.shape
    inputs = runtime.scratch(
        "inputs", strips, _POINTS, _GRADIENT_BLOCKS * vectors * LANES + 1, LANES
    )
    outputs = runtime.scratch("outputs", strips, _POINTS, _GRADIENT_BLOCKS * c_out + 1, LANES)
    sums = runtime.scratch("sums", strips, _POINTS, c_out * vectors + 1, LANES)
    spares = runtime.scratch("spares", strips, 2, max(c_out, x.shape[3]) * LANES)
    runtime.launch(_gradient, strips, x, dz, pad, inputs, outputs, sums, spares, partials)


@helper
def _count_blocks(z: Array) -> int:
    return len(z) * parts_of(z.shape[1], 2) * parts_of(z.shape[2], 2)


@helper
def _corner(z: Array, block: int) -> tuple[int, int, int]:
    """The pack, row and column of a block's first output."""
    line, column = divmod(block, parts_of(z.shape[2], 2))
    pack, row = divmod(line, parts_of(z.shape[1], 2))
    return pack, 2 * row, 2 * column


@helper
def _in_image(tensor: Array, corner: tuple[int, int, int], pad: int) -> tuple[int, ...]:
    _, height, width, channels, _ = tensor.shape
    row, column, pixel = corner[1] - pad, corner[2] - pad, channels * LANES
    start = ((corner[0] * height + row) * width + column) * pixel
    return start, width * pixel, pixel, -row, height - row, -column, width - column


@helper
def _in_points(points: Array, start: int) -> tuple[int, ...]:
    stride = points.size // len(points)
    return start, 4 * stride, stride, 0, 4, 0, 4


@helper
def _pixel(tensor: Array, window: tuple[int, ...], row: int, column: int) -> tuple[int, int]:
    return stream(tensor, window[0] + row * window[1] + column * window[2], LANES)


@Kernel
def _weights(task: Task, flipped: Array, weights: Array, spare: Array) -> None:
    c_in, _, _, c_out = flipped.shape
    padded = weights.shape[2]
    for channel in share(task, c_in):
        backwards = ((9 * channel + 8) * c_out, -3 * c_out, -c_out, 0, 3, 0, 3)
        points = _in_points(weights, channel * padded)
        _from_kernel(padded // LANES, flipped, backwards, weights, points, spare)


@Kernel
def _convolve(
    task: Task,
    x: Array,
    weights: Array,
    bias: Array,
    pad: int,
    all_points: Array,
    spares: Array,
    z: Array,
) -> None:
    """Each point's products take the place of the inputs of the point before it."""
    c_in, c_out, padded = x.shape[3], z.shape[3], weights.shape[2]
    points, spare, blocks = all_points[task.worker], spares[task.worker], _count_blocks(z)
    point_stride, block_stride = points.shape[1] * LANES, spare.shape[1]
    clear(spare, 0, c_in)
    for group in share(task, parts_of(blocks, INLINE_COLUMNS)):
        first = group * INLINE_COLUMNS
        for index in range(INLINE_COLUMNS):
            window = _in_image(x, _corner(z, min(first + index, blocks - 1)), pad)
            own = _in_points(points, point_stride + index * block_stride)
            _from_inputs(c_in, x, window, points, own, spare)
        corner = _corner(z, first + INLINE_COLUMNS)
        next_x, next_z = _in_image(x, corner, pad), _in_image(z, corner, 0)
        for point in range(_POINTS):
            for out in range(0, c_out, INLINE_ROWS):
                ahead = (
                    _pixel(z, next_z, point // 8, point % 4)
                    if out
                    else _pixel(x, next_x, point // 4, point % 4 + 2)
                )
                inline_tile(
                    (INLINE_ROWS, INLINE_COLUMNS, 1, c_in),
                    weights,
                    (point * (c_in + 1) * padded + out, 1, 0, padded),
                    points,
                    ((point + 1) * point_stride, block_stride, 0, LANES),
                    points,
                    (point * point_stride + out * LANES, LANES, block_stride),
                    False,
                    ahead,
                )
        for index in range(min(INLINE_COLUMNS, blocks - first)):
            for out in range(len(bias)):
                at = _BIAS_POINT * point_stride + index * block_stride + out * LANES
                store(points, at, load(points, at) + bias[out])
            window = _in_image(z, _corner(z, first + index), 0)
            _to_outputs(c_out, points, _in_points(points, index * block_stride), z, window, spare)


@Kernel
def _gradient(
    task: Task,
    x: Array,
    dz: Array,
    pad: int,
    all_inputs: Array,
    all_outputs: Array,
    all_sums: Array,
    spares: Array,
    partials: Array,
) -> None:
    """The inputs are transposed, so that a vector holds 16 channels of one sample."""
    inputs, outputs = all_inputs[task.worker], all_outputs[task.worker]
    sums, spare = all_sums[task.worker], spares[task.worker]
    _, c_out, _, _, vectors, _ = partials.shape
    c_in, padded = x.shape[3], vectors * LANES
    row_tiles, column_tiles = parts_of(c_out, PRODUCT_ROWS), parts_of(vectors, PRODUCT_COLUMNS)
    clear(spare, 0, spare.shape[1] // LANES)
    clear(sums, 0, sums.size // LANES)
    start, count = part(task.number, task.total, _count_blocks(dz))
    for first in range(start, start + count, _GRADIENT_BLOCKS):
        blocks = min(_GRADIENT_BLOCKS, start + count - first)
        for index in range(blocks):
            corner = _corner(dz, first + index)
            own = _in_points(inputs, index * padded * LANES)
            _from_inputs(c_in, x, _in_image(x, corner, pad), inputs, own, spare)
            own = _in_points(outputs, index * c_out * LANES)
            _from_outputs(c_out, dz, _in_image(dz, corner, 0), outputs, own, spare)
        corner = _corner(dz, first + blocks)
        next_x, next_dz = _in_image(x, corner, pad), _in_image(dz, corner, 0)
        for point in range(_POINTS):
            x_at, dz_at = point * inputs.shape[1] * LANES, point * outputs.shape[1] * LANES
            for square in range(blocks * vectors):
                at, rows = x_at + square * _SQUARE, c_in - square % vectors * LANES
                transpose_tile(inputs, (at, LANES, rows), inputs, (at, LANES, LANES))
            for column_tile in range(column_tiles):
                vector, n_vectors = part(column_tile, column_tiles, vectors)
                for row_tile in range(row_tiles):
                    out, n_out = part(row_tile, row_tiles, c_out)
                    ahead = NO_STREAM
                    if column_tile == 0 and row_tile < 2:
                        ahead = (
                            _pixel(dz, next_dz, point % 2, point // 2)
                            if row_tile
                            else _pixel(x, next_x, point % 2 + 2, point // 2)
                        )
                    product_tile(
                        (n_out, n_vectors, blocks, LANES),
                        outputs,
                        (dz_at + out * LANES, LANES, c_out * LANES, 1),
                        inputs,
                        (x_at + vector * _SQUARE, _SQUARE, padded * LANES, LANES),
                        sums,
                        ((point * sums.shape[1] + out * vectors + vector) * LANES, padded, LANES),
                        True,
                        ahead,
                    )
    for out in range(c_out):
        taps = ((task.number * c_out + out) * 9 * padded, 3 * padded, padded, 0, 3, 0, 3)
        _to_kernel(vectors, sums, _in_points(sums, out * padded), partials, taps, spare)
