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
    plan_reader,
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
# The lengths of a thread's arrays. What a plan leaves unused takes no register.
_MOST_ROWS, _MOST_COLUMNS, _MOST_LOADS = 8, 5, 20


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


class GradientPlan(NamedTuple):
    in_height: int
    in_width: int
    inputs: int
    height: int
    width: int
    outputs: int
    size: int
    pad: int
    rows: int
    columns: int
    row_groups: int
    row_tiles: int
    column_tiles: int
    biased: int
    unpadded: int
    column_groups: int
    row_loads: int  # of a thread, from `dz`
    column_loads: int  # of a thread, from `x`


@functools.cache
def weight_gradient(shape: Geometry, tiling: Tiling, biased: bool) -> Kernel:
    """Writes one gradient per part, one after another, in `d_weight` and `d_bias`."""
    (in_height, in_width, _), (height, width, _), size, pad = shape
    column_groups = _THREADS // tiling.row_groups
    plan = GradientPlan(
        *(*shape.source, *shape.target, size, pad, *tiling),
        biased=biased,
        unpadded=pad == 0 and height + size <= in_height + 1 and width + size <= in_width + 1,
        column_groups=column_groups,
        row_loads=ceil_div(tiling.rows * tiling.row_groups, _LOADERS),
        column_loads=tiling.columns * column_groups // _LOADERS,
    )
    assert max(plan.rows, plan.row_loads) <= _MOST_ROWS and plan.columns <= _MOST_COLUMNS
    assert plan.column_loads <= _MOST_LOADS
    shared = 4 * (plan.row_loads + plan.column_loads) * _LOADERS * _PITCH
    return Kernel(
        _weight_gradient, _THREADS, _CTAS_PER_MULTIPROCESSOR, plan=plan, shared_bytes=shared
    )


_plan = plan_reader(GradientPlan)


def _multiply(i: int, state: Any) -> None:
    """Four lanes of one of the thread's rows."""
    p = _plan()
    tiles, sums, row_group, column_group = state
    quarter, m = split(i, p.rows)
    if quarter < LANES // 4:
        row = (row_group + m * p.row_groups) * _PITCH + 4 * quarter
        for n in range(p.columns):
            column = (column_group + n * p.column_groups) * _PITCH + 4 * quarter
            for k in range(4):
                sums[m, n] += tiles[unsigned(row + k)] * tiles[unsigned(column + k)]


_multiply_all = unrolled(_multiply, _MOST_ROWS * LANES // 4)


def _weight_gradient(
    x: Floats, dz: Floats, d_weight: Floats, d_bias: Floats, all_sites: int, part_sites: int
) -> None:
    p = _plan()
    inputs, outputs, fan_in, biased = p.inputs, p.outputs, p.size * p.size * p.inputs, p.biased != 0
    tiles = cuda.shared.array(0, real, alignment=16)  # rows of dz, and from `x_row` on those of x
    x_row = p.row_loads * _LOADERS
    sums = cuda.local.array((_MOST_ROWS, _MOST_COLUMNS), real)
    next_dz = cuda.local.array(_MOST_ROWS, real)
    next_x = cuda.local.array(_MOST_LOADS, real)
    reach = cuda.local.array((_MOST_LOADS, 3), narrow)
    thread = split(cuda.threadIdx.x, _THREADS)[1]
    loader, lane = split(thread, LANES)
    row_group, column_group = split(thread, p.column_groups)
    part, tile = split(cuda.blockIdx.x, p.row_tiles * p.column_tiles)
    row_tile, column_tile = split(tile, p.column_tiles)
    first_row = row_tile * p.rows * p.row_groups
    first_column = column_tile * p.columns * p.column_groups
    for i in range(p.column_loads):
        # Columns past the end repeat the last, and are not stored.
        tap, c = split(min(first_column + loader + i * _LOADERS, fan_in - 1), inputs)
        down, right = split(tap, p.size)
        reach[i, 0], reach[i, 1] = down - p.pad, right - p.pad
        reach[i, 2] = ((down - p.pad) * p.in_width + right - p.pad) * inputs + c
    for m in range(p.rows):
        for n in range(p.columns):
            sums[m, n] = 0

    # Each round fetches one site while it multiplies the one before.
    first_site = part * part_sites
    end = min(first_site + part_sites, all_sites)
    for site in range(first_site, end + 1):
        if site < end:
            line, left = split(site, p.width)
            pack, top = split(line, p.height)
            corner = ((pack * p.in_height + top) * p.in_width + left) * inputs * LANES + lane
            start = (site * outputs + first_row + loader) * LANES + lane
            for i in range(p.row_loads):
                next_dz[i] = 0
                if within(first_row + loader + i * _LOADERS, outputs):
                    next_dz[i] = dz[start + i * _LOADERS * LANES]
            for i in range(p.column_loads):
                next_x[i] = 0
                inside = within(top + reach[i, 0], p.in_height)
                if (p.unpadded != 0) | (inside & within(left + reach[i, 1], p.in_width)):
                    next_x[i] = x[corner + reach[i, 2] * LANES]
        if site > first_site:
            _multiply_all(ZERO, (tiles, sums, row_group, x_row + column_group))
        cuda.syncthreads()
        if site < end:
            for i in range(p.row_loads):
                tiles[unsigned((loader + i * _LOADERS) * _PITCH + lane)] = next_dz[i]
            for i in range(p.column_loads):
                column = loader + i * _LOADERS
                ones = biased & (narrow(first_column + column) == fan_in)
                tiles[unsigned((x_row + column) * _PITCH + lane)] = real(1) if ones else next_x[i]
            cuda.syncthreads()

    for m in range(p.rows):
        row = first_row + row_group + m * p.row_groups
        for n in range(p.columns):
            column = first_column + column_group + n * p.column_groups
            if within(row, outputs) & within(column, fan_in):
                d_weight[(part * outputs + row) * fan_in + column] = sums[m, n]
            if biased & within(row, outputs) & (narrow(column) == fan_in):
                d_bias[part * outputs + row] = sums[m, n]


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
