"""The gradient of a convolution's weights and bias: a matrix product over sites and lanes.

Its rows are output channels. Its columns are taps × input channels, then one of ones for the bias.
A CTA takes a tile of it over one *part* of the sites, and a second kernel adds the parts in order.
"""

import functools
from typing import Any, NamedTuple

from numba import cuda

from critlab.core.devices.gpu.convolution import Geometry
from critlab.core.devices.gpu.kernel import (
    GROUPS,
    SCRATCH,
    ZERO,
    Floats,
    Kernel,
    ceil_div,
    kernel,
    narrow,
    real,
    split,
    total,
    unrolled,
    unsigned,
    within,
)
from critlab.core.devices.interface import LANES

_THREADS = 128
_LOADERS = _THREADS // LANES
_PITCH = LANES + 4  # eight consecutive rows then start in distinct groups of four banks
_CTAS_PER_MULTIPROCESSOR = 3
_FEWEST_SITES = 8  # in a part, so that a dense layer at batch 128 has only one


class Tiling(NamedTuple):
    rows: int  # of a thread
    columns: int  # of a thread
    row_groups: int
    row_tiles: int
    column_tiles: int


@functools.cache
def choose_tiling(outputs: int, all_columns: int) -> Tiling:
    row_groups, most_columns = (4, 5) if outputs <= 16 else (8, 4)
    row_tiles = ceil_div(outputs, 8 * row_groups)
    column_groups = _THREADS // row_groups
    column_tiles = ceil_div(all_columns, most_columns * column_groups)
    rows = ceil_div(outputs, row_tiles * row_groups)
    columns = ceil_div(all_columns, column_tiles * column_groups)
    return Tiling(rows, columns, row_groups, row_tiles, column_tiles)


def sites_per_part(tiling: Tiling, sites: int, multiprocessors: int) -> int:
    """Enough that all CTAs run at once."""
    tiles = tiling.row_tiles * tiling.column_tiles
    parts = max(1, _CTAS_PER_MULTIPROCESSOR * multiprocessors // tiles)
    return max(_FEWEST_SITES, ceil_div(sites, parts))


@functools.cache
def weight_gradient(shape: Geometry, tiling: Tiling, biased: bool) -> Kernel:
    """Writes one gradient per part, one after another, in `d_weight` and `d_bias`."""
    (in_height, in_width, inputs), (height, width, outputs), size, pad = shape
    rows, columns, row_groups, row_tiles, column_tiles = tiling
    fan_in = size * size * inputs
    unpadded = pad == 0 and height + size <= in_height + 1 and width + size <= in_width + 1
    column_groups = _THREADS // row_groups
    tile_rows, tile_columns = rows * row_groups, columns * column_groups
    row_loads, column_loads = ceil_div(tile_rows, _LOADERS), tile_columns // _LOADERS
    dz_shape, x_shape = (row_loads * _LOADERS, _PITCH), (tile_columns, _PITCH)

    def multiply(i: int, state: Any) -> None:
        """Four lanes of one of the thread's rows."""
        dz_tile, x_tile, sums, row_group, column_group = state
        first_lane, m = i // rows * 4, i % rows
        row = unsigned(row_group + m * row_groups)
        for n in range(columns):
            column = unsigned(column_group + n * column_groups)
            for k in range(4):
                sums[m, n] += dz_tile[row, first_lane + k] * x_tile[column, first_lane + k]

    multiply_all = unrolled(multiply, rows * LANES // 4)

    @kernel(shape, tiling, biased, threads=_THREADS, resident=_CTAS_PER_MULTIPROCESSOR)
    def weight_gradient(
        x: Floats, dz: Floats, d_weight: Floats, d_bias: Floats, all_sites: int, part_sites: int
    ) -> None:
        dz_tile = cuda.shared.array(dz_shape, real, alignment=16)
        x_tile = cuda.shared.array(x_shape, real, alignment=16)
        sums = cuda.local.array((rows, columns), real)
        next_dz = cuda.local.array(row_loads, real)
        next_x = cuda.local.array(column_loads, real)
        reach = cuda.local.array((column_loads, 3), narrow)
        thread = split(cuda.threadIdx.x, _THREADS)[1]
        loader, lane = split(thread, LANES)
        row_group, column_group = split(thread, column_groups)
        part, tile = split(cuda.blockIdx.x, row_tiles * column_tiles)
        row_tile, column_tile = split(tile, column_tiles)
        first_row, first_column = row_tile * tile_rows, column_tile * tile_columns
        for i in range(column_loads):
            # Columns past the end repeat the last, and are not stored.
            tap, c = split(min(first_column + loader + i * _LOADERS, fan_in - 1), inputs)
            down, right = split(tap, size)
            reach[i, 0], reach[i, 1] = down - pad, right - pad
            reach[i, 2] = ((down - pad) * in_width + right - pad) * inputs + c
        for m in range(rows):
            for n in range(columns):
                sums[m, n] = 0

        # Each round fetches one site while it multiplies the one before.
        first_site = part * part_sites
        end = min(first_site + part_sites, all_sites)
        for site in range(first_site, end + 1):
            if site < end:
                line, left = split(site, width)
                pack, top = split(line, height)
                corner = ((pack * in_height + top) * in_width + left) * inputs * LANES + lane
                start = (site * outputs + first_row + loader) * LANES + lane
                for i in range(row_loads):
                    next_dz[i] = 0
                    if within(first_row + loader + i * _LOADERS, outputs):
                        next_dz[i] = dz[start + i * _LOADERS * LANES]
                for i in range(column_loads):
                    next_x[i] = 0
                    inside = within(top + reach[i, 0], in_height)
                    if unpadded | (inside & within(left + reach[i, 1], in_width)):
                        next_x[i] = x[corner + reach[i, 2] * LANES]
            if site > first_site:
                multiply_all(ZERO, (dz_tile, x_tile, sums, row_group, column_group))
            cuda.syncthreads()
            if site < end:
                for i in range(row_loads):
                    dz_tile[unsigned(loader + i * _LOADERS), unsigned(lane)] = next_dz[i]
                for i in range(column_loads):
                    column = loader + i * _LOADERS
                    ones = biased & (narrow(first_column + column) == fan_in)
                    x_tile[unsigned(column), unsigned(lane)] = real(1) if ones else next_x[i]
                cuda.syncthreads()

        for m in range(rows):
            row = first_row + row_group + m * row_groups
            for n in range(columns):
                column = first_column + column_group + n * column_groups
                if within(row, outputs) & within(column, fan_in):
                    d_weight[(part * outputs + row) * fan_in + column] = sums[m, n]
                if biased & within(row, outputs) & (narrow(column) == fan_in):
                    d_bias[part * outputs + row] = sums[m, n]

    return weight_gradient


@kernel()
def add_parts(
    weight_parts: Floats,
    bias_parts: Floats,
    d_weight: Floats,
    d_bias: Floats,
    parts: int,
    weights: int,
    biases: int,
) -> None:
    """A CTA sums 16 values: weights first, then biases."""
    scratch = cuda.shared.array(SCRATCH, real)
    group, lane = split(cuda.threadIdx.x, LANES)
    index = cuda.blockIdx.x * LANES + lane
    source, target, count = weight_parts, d_weight, weights
    if index >= weights:
        source, target, count, index = bias_parts, d_bias, biases, index - weights
    result = real(0)
    if index < count:
        for part in range(group, parts, GROUPS):
            result += source[part * count + index]
    result = total(scratch, result, lane, group)
    if (group == 0) & (index < count):
        target[index] = result
