"""Convolution, which with flipped weights also gives input gradients."""

from critlab.core.devices.cpu import dense, winograd
from critlab.core.devices.cpu.kernel import Kernel, Task, part, parts_of, share
from critlab.core.devices.cpu.lowering import helper
from critlab.core.devices.cpu.runtime import NOTHING, Runtime
from critlab.core.devices.cpu.simd import clear, splat, store
from critlab.core.devices.cpu.tiles import (
    NO_STREAM,
    PRODUCT_COLUMNS,
    PRODUCT_ROWS,
    product_tile,
)
from critlab.core.devices.cpu.transpose import transpose_tile
from critlab.core.devices.interface import LANES, Array

Size = tuple[int, int]

# Pairs divide the usual batches evenly between threads, and are as fast as threes.
_PACKS_PER_TILE = min(2, PRODUCT_COLUMNS)
_TRANSFORM_COST = 5


def convolve(runtime: Runtime, x: Array, weight: Array, bias: Array, pad: int, size: Size) -> Array:
    """An empty `bias` is no bias."""
    if dense.is_dense(x, weight):
        return dense.forward(runtime, x, weight, bias)
    if winograd.pays(weight.shape, size, _TRANSFORM_COST):
        return winograd.convolve(runtime, x, flipped(runtime, weight), bias, pad, size)
    z = runtime.empty((len(x), *size, len(weight), LANES))
    groups, tiles = parts_of(len(z), _PACKS_PER_TILE), parts_of(len(weight), PRODUCT_ROWS)
    tasks = runtime.tasks(groups * size[0] * tiles, len(z) * size[0] * size[1] * weight.size)
    if len(weight) == 1 and not len(bias):
        runtime.launch(_convolve_to_one, tasks, x, weight, pad, z)
    else:
        runtime.launch(_convolve, tasks, x, weight, bias, pad, z)
    return z


def convolve_back(runtime: Runtime, dz: Array, weight: Array, pad: int, size: Size) -> Array:
    turned_pad = weight.shape[1] - 1 - pad
    if dense.is_dense(dz, weight):
        return dense.back(runtime, dz, weight)
    if winograd.pays(weight.shape[::-1], size, _TRANSFORM_COST):
        return winograd.convolve(runtime, dz, weight, NOTHING, turned_pad, size)
    return convolve(runtime, dz, flipped(runtime, weight), NOTHING, turned_pad, size)


def flipped(runtime: Runtime, weight: Array) -> Array:
    """With the channel axes swapped, and the kernel turned by 180°."""
    c_out, side, _, c_in = weight.shape
    result = runtime.empty((c_in, side * side, c_out))
    tasks = runtime.tasks(parts_of(c_in, LANES), weight.size // 4)
    runtime.launch(_flip, tasks, weight.reshape(c_out, -1, c_in), result)
    return result.reshape(c_in, side, side, c_out)


@Kernel
def _convolve(task: Task, x: Array, weight: Array, bias: Array, pad: int, z: Array) -> None:
    groups, tiles = parts_of(z.shape[0], _PACKS_PER_TILE), parts_of(z.shape[3], PRODUCT_ROWS)
    for piece in share(task, groups * z.shape[1] * tiles):
        _convolve_row(x, weight, bias, pad, z, piece, groups, tiles)


@helper
def _convolve_row(
    x: Array, weight: Array, bias: Array, pad: int, z: Array, piece: int, groups: int, tiles: int
) -> None:
    packs, height, width, c_in, _ = x.shape
    _, out_height, out_width, c_out, _ = z.shape
    side = weight.shape[1]
    line, tile = divmod(piece, tiles)
    group, row = divmod(line, out_height)
    pack, n_packs = part(group, groups, packs)
    channel, n_channels = part(tile, tiles, c_out)
    x_pack, z_pack = height * width * c_in * LANES, out_height * out_width * c_out * LANES
    # Taps that fall on padding are skipped. Those left in a kernel row are one run in memory.
    top, bottom = max(0, pad - row), min(side, height + pad - row)
    for column in range(out_width):
        left, right = max(0, pad - column), min(side, width + pad - column)
        x_at = pack * x_pack + ((row + top - pad) * width + column + left - pad) * c_in * LANES
        z_at = pack * z_pack + ((row * out_width + column) * c_out + channel) * LANES
        if len(bias):
            for c in range(n_channels):
                for b in range(n_packs):
                    store(z, z_at + b * z_pack + c * LANES, splat(bias[channel + c]))
        product_tile(
            (n_channels, n_packs, bottom - top, (right - left) * c_in),
            weight,
            (((channel * side + top) * side + left) * c_in, side * side * c_in, side * c_in, 1),
            x,
            (x_at, x_pack, width * c_in * LANES, LANES),
            z,
            (z_at, LANES, z_pack),
            len(bias) > 0,
            NO_STREAM,
        )


@Kernel
def _convolve_to_one(task: Task, x: Array, weight: Array, pad: int, z: Array) -> None:
    """One channel would leave a tile too few sums to keep the processor busy. So an input row is
    added at once to all the output rows that it reaches. This is the gradient of a grey image."""
    packs, height, width, c_in, _ = x.shape
    _, out_height, out_width, _, _ = z.shape
    side, groups = weight.shape[1], parts_of(packs, PRODUCT_COLUMNS)
    x_pack, z_row = height * width * c_in * LANES, out_width * LANES
    line, count = part(task.number, task.total, groups * out_height)
    for group in range(line // out_height, parts_of(line + count, out_height)):
        pack, n_packs = part(group, groups, packs)
        start = line - group * out_height
        first, end = max(0, start), min(out_height, start + count)
        for each in range(pack, pack + n_packs):
            clear(z, (each * out_height + first) * z_row, (end - first) * out_width)
        for row in range(max(0, first - pad), min(height, end - pad + side - 1)):
            bottom = min(side, row + pad - first + 1)
            for top in range(max(0, row + pad - end + 1), bottom, PRODUCT_ROWS):
                for column in range(out_width):
                    left, right = max(0, pad - column), min(side, width + pad - column)
                    x_at = pack * x_pack + (row * width + column + left - pad) * c_in * LANES
                    z_at = (pack * out_height + row + pad - top) * z_row + column * LANES
                    product_tile(
                        (min(PRODUCT_ROWS, bottom - top), n_packs, 1, (right - left) * c_in),
                        weight,
                        ((top * side + left) * c_in, side * c_in, 0, 1),
                        x,
                        (x_at, x_pack, 0, LANES),
                        z,
                        (z_at, -z_row, out_height * z_row),
                        True,
                        NO_STREAM,
                    )


@Kernel
def _flip(task: Task, weight: Array, flipped: Array) -> None:
    """Both are (channel, tap, channel)."""
    c_out, taps, c_in = weight.shape
    for band in share(task, parts_of(c_in, LANES)):
        first = band * LANES
        for tap in range(taps):
            for out in range(0, c_out, LANES):
                source = ((out * taps + tap) * c_in + first, taps * c_in, c_out - out)
                target = ((first * taps + taps - 1 - tap) * c_out + out, taps * c_out, c_in - first)
                transpose_tile(weight, source, flipped, target)
