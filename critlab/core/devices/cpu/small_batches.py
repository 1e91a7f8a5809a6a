"""Products for a batch so small that most lanes of its one pack are empty.

A convolution cuts each image into 16 patches, which fill the lanes of the usual kernels. A dense
layer works on each sample as a row.
"""

import functools
import math

import numpy as np
from numba import prange

from critlab.core.devices.cpu.compile import helper, kernel, parts_of, reordering_helper, signed
from critlab.core.devices.cpu.simd import load, splat, store
from critlab.core.devices.cpu.transpose import transpose_tile
from critlab.core.devices.interface import LANES, Array

_CUTS = math.isqrt(LANES)  # an image is cut into 4 × 4 patches, one for each lane
_PIECE = 1024  # inputs of a dense layer in one task

Size = tuple[int, int]


def patch_size(size: Size, side: int = 1) -> Size:
    """Of the patches from which a kernel of this side makes an output of `size`."""
    return parts_of(size[0], _CUTS) + side - 1, parts_of(size[1], _CUTS) + side - 1


@functools.cache  # which also keeps the tables alive for a recorded step
def patch_pixels(image: Size, pad: int, size: Size, side: int, count: int) -> tuple[Array, Array]:
    """For each position in a patch, its pixel in the image for each of the 16 patches, and its
    pixel among the patches for each of 16 samples. It is -1 on padding, and past `count` samples.
    """
    step, patch = patch_size(size), patch_size(size, side)
    rows, columns = np.indices(patch).reshape(2, -1, 1)
    lanes = np.arange(LANES)
    down, across = rows - pad + lanes // _CUTS * step[0], columns - pad + lanes % _CUTS * step[1]
    inside = (down >= 0) & (down < image[0]) & (across >= 0) & (across < image[1])
    in_patches = (lanes * patch[0] + rows) * patch[1] + columns
    return np.where(inside, down * image[1] + across, -1), np.where(lanes < count, in_patches, -1)


@kernel
def exchange(source: Array, reads: Array, target: Array, writes: Array, tiles: Array) -> None:
    """Swap lanes with pixels, from samples to patches or back, as `patch_pixels` pairs them."""
    for position in prange(len(reads)):
        _exchange_pixels(source, reads[position], target, writes[position], tiles[position])


@helper
def _exchange_pixels(
    source: Array, reads: Array, target: Array, writes: Array, tile: Array
) -> None:
    channels = source.shape[3]
    for channel in range(channels):
        for row in range(LANES):
            at = (reads[row] * channels + channel) * LANES
            store(tile, row * LANES, load(source, at) if at >= 0 else splat(0))
        transpose_tile(tile, (0, LANES), LANES, tile, (0, LANES))
        for row in range(LANES):
            at = (writes[row] * channels + channel) * LANES
            if at >= 0:
                store(target, at, load(tile, row * LANES))


@kernel
def transposed(source: Array, target: Array) -> None:
    """Between (features, LANES) and (samples, features), with zeros in the spare lanes."""
    for row in range(target.shape[0]):
        for column in range(target.shape[1]):
            target[row, column] = source[column, row] if column < len(source) else 0


@reordering_helper
def _dot(a: Array, b: Array) -> float:
    total = np.float32(0)
    for index in range(len(a)):
        total += a[index] * b[index]
    return float(total)


@reordering_helper
def _combine(factors: Array, rows: Array, start: int, target: Array) -> None:
    """`target` is the sum of `rows`, from column `start`, weighted by `factors`."""
    for index in range(len(target)):
        target[index] = 0
    for row in range(len(rows)):
        factor, source = factors[row], rows[row, start:]
        for index in range(len(target)):
            target[index] += factor * source[index]


@kernel
def dense(x: Array, weight: Array, bias: Array, z: Array) -> None:
    for unit in prange(len(weight)):
        for sample in range(len(x)):
            z[sample, unit] = _dot(x[sample], weight[unit]) + (bias[unit] if len(bias) else 0)


@kernel
def dense_back(dz: Array, weight: Array, dx: Array) -> None:
    for piece in prange(parts_of(dx.shape[1], _PIECE)):
        start = signed(piece) * _PIECE
        for sample in range(len(dx)):
            _combine(dz[sample], weight, start, dx[sample, start : start + _PIECE])


@kernel
def dense_gradient(x: Array, dz: Array, d_weight: Array) -> None:
    for unit in prange(len(d_weight)):
        _combine(dz[:, unit], x, 0, d_weight[unit])
