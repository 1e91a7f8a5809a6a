"""Convolution, which also serves dense layers and, with flipped weights, input gradients."""

from numba import prange

from critlab.core.devices.cpu.compile import helper, kernel, part, parts_of, signed
from critlab.core.devices.cpu.simd import splat, store
from critlab.core.devices.cpu.tiles import PRODUCT_COLUMNS, PRODUCT_ROWS, product_tile
from critlab.core.devices.cpu.transpose import transpose_tile
from critlab.core.devices.interface import LANES, Array

# Pairs divide the usual batches evenly between threads, and are as fast as threes.
_PACKS_PER_TILE = min(2, PRODUCT_COLUMNS)


@kernel
def convolve(x: Array, weight: Array, bias: Array, pad: int, z: Array) -> None:
    """An empty `bias` is no bias."""
    groups, tiles = parts_of(z.shape[0], _PACKS_PER_TILE), parts_of(z.shape[3], PRODUCT_ROWS)
    for task in prange(groups * z.shape[1] * tiles):
        _convolve_row(x, weight, bias, pad, z, task, groups, tiles)


@helper
def _convolve_row(
    x: Array, weight: Array, bias: Array, pad: int, z: Array, task: int, groups: int, tiles: int
) -> None:
    packs, height, width, c_in, _ = x.shape
    _, out_height, out_width, c_out, _ = z.shape
    side = weight.shape[1]
    line, tile = divmod(signed(task), tiles)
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
        )


@kernel
def flip(weight: Array, flipped: Array) -> None:
    """Swap the channel axes and turn the kernel by 180°. Both are (channel, tap, channel)."""
    for band in prange(parts_of(weight.shape[2], LANES)):
        _flip_band(weight, flipped, band)


@helper
def _flip_band(weight: Array, flipped: Array, band: int) -> None:
    c_out, taps, c_in = weight.shape
    first = signed(band) * LANES
    last = min(first + LANES, c_in)
    whole = c_out - c_out % LANES if last - first == LANES else 0
    for tap in range(taps):
        turned = taps - 1 - tap
        for out in range(0, whole, LANES):
            source = ((out * taps + tap) * c_in + first, taps * c_in)
            target = ((first * taps + turned) * c_out + out, taps * c_out)
            transpose_tile(weight, source, LANES, flipped, target)
        for out in range(whole, c_out):
            for channel in range(first, last):
                flipped[channel, turned, out] = weight[out, tap, channel]
