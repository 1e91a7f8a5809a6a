"""Kernels for a few samples, whose tensors have no lanes: (samples, height, width, channels)."""

import math

import numpy as np
from numba import prange

from critlab.activations import NORM_EPSILON
from critlab.core.devices.cpu.compile import helper, kernel, parts_of, reordering_helper, signed
from critlab.core.devices.cpu.simd import splat, store
from critlab.core.devices.interface import LANES, Array

CUTS = math.isqrt(LANES)  # an image is cut into CUTS × CUTS patches, one for each lane
_PIECE = 1024  # inputs of a dense layer in one task


@kernel
def to_patches(x: Array, pad: int, size: tuple[int, int], patches: Array) -> None:
    """Patches start `size` apart, `pad` above and left of the image, and may overlap."""
    samples, rows = patches.shape[:2]
    for task in prange(samples * rows):
        sample, row = divmod(signed(task), rows)
        _fill_row(x[sample], row - pad, -pad, size, patches[sample, row])


@helper
def _fill_row(image: Array, top: int, left: int, size: tuple[int, int], row: Array) -> None:
    height, width, channels = image.shape
    for at in range(0, row.size, LANES):
        store(row, at, splat(0))
    for lane in range(LANES):
        down, across = top + lane // CUTS * size[0], left + lane % CUTS * size[1]
        first, last = max(0, -across), min(len(row), width - across)
        if 0 <= down < height and first < last:
            source, target = image[down, across + first :].flat, row[first:].flat
            for index in range((last - first) * channels):
                target[index * LANES + lane] = source[index]


@kernel
def from_patches(patches: Array, z: Array) -> None:
    samples, height = z.shape[:2]
    rows = patches.shape[1]
    for task in prange(samples * height):
        sample, down = divmod(signed(task), height)
        _read_row(patches[sample, down % rows], down // rows * CUTS, z[sample, down])


@helper
def _read_row(row: Array, first_lane: int, line: Array) -> None:
    run, source, target = row.size // LANES, row.flat, line.flat
    for cut in range(CUTS):
        for index in range(min(run, line.size - cut * run)):
            target[cut * run + index] = source[index * LANES + first_lane + cut]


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


@reordering_helper
def _standardise(z: Array, unit: Array) -> float:
    total = squares = 0.0
    for index in range(len(z)):
        total += z[index]
    mean = np.float32(total / len(z))
    for index in range(len(z)):
        squares += (z[index] - mean) * (z[index] - mean)
    scale = np.float32(1 / math.sqrt(squares / len(z) + NORM_EPSILON) + 0 * squares)
    for index in range(len(z)):
        unit[index] = (z[index] - mean) * scale
    return float(scale)


@kernel
def normalise(z: Array, gamma: Array, beta: Array, unit: Array, scales: Array, y: Array) -> None:
    for sample in range(len(z)):
        scales[sample] = _standardise(z[sample], unit[sample])
        for index in range(len(gamma)):
            y[sample, index] = unit[sample, index] * gamma[index] + beta[index]


@reordering_helper
def _project(dy: Array, gamma: Array, unit: Array, scale: float, dz: Array) -> None:
    along_ones = along_unit = np.float32(0)
    for index in range(len(dz)):
        along_ones += dy[index] * gamma[index]
        along_unit += dy[index] * gamma[index] * unit[index]
    along_ones, along_unit = np.float32(along_ones / len(dz)), np.float32(along_unit / len(dz))
    for index in range(len(dz)):
        dz[index] = (dy[index] * gamma[index] - along_ones - unit[index] * along_unit) * scale


@kernel
def normalise_back(
    dy: Array, gamma: Array, unit: Array, scales: Array, dz: Array, d_gamma: Array, d_beta: Array
) -> None:
    for sample in range(len(dy)):
        _project(dy[sample], gamma, unit[sample], scales[sample], dz[sample])
        for index in range(len(gamma)):
            slope = dy[sample, index]
            d_gamma[index] = slope * unit[sample, index] + (
                d_gamma[index] if sample else np.float32(0)
            )
            d_beta[index] = slope + (d_beta[index] if sample else np.float32(0))
