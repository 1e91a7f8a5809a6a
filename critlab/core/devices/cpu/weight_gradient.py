"""Gradients of a convolution's weight and bias, which are sums over lanes as well as pixels.

Input rows are cut into strips. Each strip gives a partial gradient, and these are added in order,
so the result depends on the shapes alone and not on the number of threads.
"""

import math

from critlab.core.devices.cpu import winograd
from critlab.core.devices.cpu.dense import is_dense
from critlab.core.devices.cpu.kernel import Kernel, Task, part, parts_of, share
from critlab.core.devices.cpu.runtime import Runtime
from critlab.core.devices.cpu.simd import clear, load, splat, store, store_before, sum_lanes
from critlab.core.devices.cpu.tiles import (
    LANEWISE_COLUMNS,
    LANEWISE_ROWS,
    NO_STREAM,
    PRODUCT_COLUMNS,
    PRODUCT_ROWS,
    lanewise_tile,
    product_tile,
    stream,
)
from critlab.core.devices.cpu.transpose import transpose_tile
from critlab.core.devices.interface import LANES, Array

_SQUARE = LANES * LANES
# Sums are cut into about this many tasks. More would feed more threads, and cost more to add up.
_TASKS = 16
_STRIP_PIXELS = 64
_WINOGRAD_PAIRS = 256**2  # of channels. Each task keeps 16 sums for a pair.


def write_gradients(
    runtime: Runtime, x: Array, dz: Array, pad: int, d_weight: Array, d_bias: Array | None
) -> None:
    c_out, _, _, c_in = d_weight.shape
    if is_dense(x, d_weight):
        _across_channels(runtime, _as_row(x), _as_row(dz), pad, d_weight)
    elif c_in <= 12 or 16 < c_in <= 20:  # too few to fill vectors of channels
        _across_lanes(runtime, x, dz, pad, d_weight)
    elif c_in * c_out <= _WINOGRAD_PAIRS and winograd.pays(d_weight.shape, dz.shape[1:3], 8):
        shape = (_strips(x, dz, _TASKS), c_out, 3, 3, parts_of(c_in, LANES), LANES)
        winograd.write_partials(runtime, x, dz, pad, partials := runtime.empty(shape))
        add_partials(runtime, partials, d_weight)
    else:
        _across_channels(runtime, x, dz, pad, d_weight)
    write_bias_gradient(runtime, dz, d_bias)


def write_bias_gradient(runtime: Runtime, dz: Array, d_bias: Array | None) -> None:
    if d_bias is not None:
        dz = _as_row(dz) if dz.shape[1:3] == (1, 1) else dz
        partials = runtime.empty((len(dz), len(d_bias)))
        runtime.launch(_bias_partials, runtime.tasks(len(dz), dz.size // LANES), dz, partials)
        add_partials(runtime, partials, d_bias)


def _as_row(tensor: Array) -> Array:
    """A dense layer's packs are summed over just as a row of pixels is."""
    return tensor.reshape(1, 1, len(tensor), -1, LANES)


def add_partials(runtime: Runtime, partials: Array, total: Array) -> None:
    """Sum along the first axis, in order. The last axis may be padded beyond `total`'s."""
    padded = partials.size != len(partials) * total.size
    rows = total.size // total.shape[-1] if padded else 1
    tasks = runtime.tasks(parts_of(total.size, LANES), partials.size // LANES)
    partials = partials.reshape(len(partials), rows, -1)
    runtime.launch(_add_partials, tasks, partials, total.reshape(rows, -1))


def _across_channels(runtime: Runtime, x: Array, dz: Array, pad: int, d_weight: Array) -> None:
    """For many input channels: transpose `x`, so that a vector holds 16 channels of one sample."""
    c_out, side, _, c_in = d_weight.shape
    vectors = parts_of(c_in, LANES)
    span = min(vectors, PRODUCT_COLUMNS) if side == 1 else 1
    chunks = parts_of(vectors, span)
    strips = _strips(x, dz, parts_of(_TASKS, chunks))
    shape = (strips, c_out, side, side, vectors, LANES)
    direct = math.prod(shape) == d_weight.size
    partials = d_weight.reshape(shape) if direct else runtime.empty(shape)
    lines = runtime.scratch("lines", strips * chunks, dz.shape[2] + side - 1, span, LANES, LANES)
    runtime.launch(_strip_across_channels, strips * chunks, x, dz, pad, lines, partials)
    if not direct:
        add_partials(runtime, partials, d_weight)


def _across_lanes(runtime: Runtime, x: Array, dz: Array, pad: int, d_weight: Array) -> None:
    """For few input channels: multiply lane by lane, and add the lanes up at the end."""
    _, side, _, c_in = d_weight.shape
    pixels = dz.shape[2] + side - 1
    rows = min(x.shape[1], max(1, 512 // (pixels * c_in)))  # 32 KB, to stay in the first cache
    strips = _strips(x, dz, _TASKS // 2)
    partials = runtime.empty((strips, *d_weight.shape))
    bands = runtime.scratch("bands", strips, rows, pixels, c_in, LANES)
    sums = runtime.scratch("sums", strips, d_weight.size, LANES)
    runtime.launch(_strip_across_lanes, strips, x, dz, pad, bands, sums, partials)
    add_partials(runtime, partials, d_weight)


def _strips(x: Array, dz: Array, most: int) -> int:
    """How many partial gradients to make: each must sum enough pixels to be worth adding up."""
    pairs = parts_of(math.prod(dz.shape[:3]), 2 * _STRIP_PIXELS)
    return min(most, len(x) * int(x.shape[1]), 2 * pairs)


@Kernel
def _strip_across_channels(
    task: Task, x: Array, dz: Array, pad: int, lines: Array, partials: Array
) -> None:
    """`partials` is (strips, c_out, side, side, vectors of input channels, LANES).

    A line is one transposed, padded row: (pixels, vectors at a time, LANES, LANES).
    """
    line = lines[task.worker]
    packs, height, width, c_in, _ = x.shape
    _, out_height, out_width, c_out, _ = dz.shape
    strips, _, side, _, vectors, _ = partials.shape
    pixels, span, _, _ = line.shape
    chunks = parts_of(vectors, span)
    strip, chunk = divmod(task.number, chunks)
    vector, n_vectors = part(chunk, chunks, vectors)
    first_row, n_rows = part(strip, strips, packs * height)
    tap_stride = vectors * LANES
    out_stride = side * side * tap_stride
    start = strip * c_out * out_stride + vector * LANES
    # A tile's columns are the taps of one kernel row or, if there is just one, channel vectors.
    columns, column_stride = (side, tap_stride) if side > 1 else (n_vectors, LANES)
    row_tiles, column_tiles = parts_of(c_out, PRODUCT_ROWS), parts_of(columns, PRODUCT_COLUMNS)

    accumulate = side > 1 or n_rows > 1
    if accumulate:
        for tap in range(c_out * side * side):
            clear(partials, start + tap * tap_stride, n_vectors)
    clear(line, 0, pad * span * LANES)
    clear(line, (pad + width) * span * _SQUARE, (pixels - pad - width) * span * LANES)
    for row in range(first_row, first_row + n_rows):
        for pixel in range(width):
            for v in range(n_vectors):
                channel = (vector + v) * LANES
                source = (((row * width + pixel) * c_in + channel) * LANES, LANES, c_in - channel)
                target = (((pad + pixel) * span + v) * _SQUARE, LANES, LANES)
                transpose_tile(x, source, line, target)
        pack, y = divmod(row, height)
        fetched, next_dz = 0, (pack * out_height + y + pad + 1) * out_width * c_out
        for ky in range(max(0, y + pad - out_height + 1), min(side, y + pad + 1)):
            dz_row = (pack * out_height + y + pad - ky) * out_width * c_out
            for tile in range(row_tiles * column_tiles):
                out, n_out = part(tile // column_tiles, row_tiles, c_out)
                column, n_columns = part(tile % column_tiles, column_tiles, columns)
                at = start + out * out_stride + ky * side * tap_stride + column * column_stride
                # The first tiles fetch the next row of `dz`, and then that of `x`.
                past_dz = fetched - out_width * c_out
                ahead = NO_STREAM
                if past_dz < 0 and height > 1:
                    ahead = stream(dz, (next_dz + fetched) * LANES, LANES)
                elif past_dz < width * c_in and height > 1:
                    ahead = stream(x, ((row + 1) * width * c_in + past_dz) * LANES, LANES)
                fetched += out_width * LANES
                product_tile(
                    (n_out, n_columns, out_width, LANES),
                    dz,
                    ((dz_row + out) * LANES, LANES, c_out * LANES, 1),
                    line,
                    (column * _SQUARE, _SQUARE, span * _SQUARE, LANES),
                    partials,
                    (at, out_stride, column_stride),
                    accumulate,
                    ahead,
                )


@Kernel
def _strip_across_lanes(
    task: Task, x: Array, dz: Array, pad: int, bands: Array, all_sums: Array, partials: Array
) -> None:
    """`partials` is (strips, c_out, side, side, c_in).

    A worker has a band of padded rows (rows, pixels, c_in, LANES), and a vector for each weight.
    """
    band, sums, strip = bands[task.worker], all_sums[task.worker], task.number
    packs, height, width, c_in, _ = x.shape
    _, out_height, out_width, c_out, _ = dz.shape
    strips, _, side, _, _ = partials.shape
    run = side * c_in
    band_row, dz_row = band.shape[1] * c_in * LANES, out_width * c_out * LANES
    row_tiles, column_tiles = parts_of(c_out, LANEWISE_ROWS), parts_of(run, LANEWISE_COLUMNS)

    clear(sums, 0, len(sums))
    clear(band, 0, band.size // LANES)
    row, n_rows = part(strip, strips, packs * height)
    end = row + n_rows
    while row < end:
        pack, y = divmod(row, height)
        n_rows = min(len(band), end - row, height - y)
        for r in range(n_rows):
            for i in range(width * c_in):
                value = load(x, ((row + r) * width * c_in + i) * LANES)
                store(band, r * band_row + (pad * c_in + i) * LANES, value)
        for row_tile in range(row_tiles):
            out, n_out = part(row_tile, row_tiles, c_out)
            for ky in range(side):
                top, bottom = max(0, ky - pad - y), min(n_rows, out_height + ky - pad - y)
                dz_at = (pack * out_height + y + top + pad - ky) * dz_row + out * LANES
                for column_tile in range(column_tiles):
                    column, n_columns = part(column_tile, column_tiles, run)
                    lanewise_tile(
                        (n_out, n_columns, bottom - top, out_width),
                        dz,
                        (dz_at, LANES, dz_row, c_out * LANES),
                        band,
                        (top * band_row + column * LANES, LANES, band_row, c_in * LANES),
                        sums,
                        (((out * side + ky) * run + column) * LANES, side * run * LANES, LANES),
                        True,
                        NO_STREAM,
                    )
        row += n_rows
    flat = partials[strip].flat
    for index in range(len(sums)):
        flat[index] = sum_lanes(load(sums, index * LANES))


@Kernel
def _bias_partials(task: Task, dz: Array, partials: Array) -> None:
    """`partials` is (packs, channels)."""
    packs, height, width, channels, _ = dz.shape
    for pack in share(task, packs):
        for row in range(pack * height, (pack + 1) * height):
            for channel in range(channels):
                total = splat(0)
                for pixel in range(row * width, (row + 1) * width):
                    total += load(dz, (pixel * channels + channel) * LANES)
                earlier = partials[pack, channel] if row > pack * height else 0
                partials[pack, channel] = earlier + sum_lanes(total)


@Kernel
def _add_partials(task: Task, partials: Array, total: Array) -> None:
    """From (parts, rows, padded columns) to (rows, columns)."""
    parts, rows, padded = partials.shape
    columns = total.shape[1]
    vectors = parts_of(columns, LANES)
    first, count = part(task.number, task.total, rows * vectors)
    row, column = first // vectors, first % vectors * LANES
    for _ in range(count):
        vector = splat(0)
        for index in range(parts):
            vector += load(partials, (index * rows + row) * padded + column)
        store_before(total, row * columns + column, (row + 1) * columns, vector)
        row, column = (row, column + LANES) if column + LANES < columns else (row + 1, 0)
