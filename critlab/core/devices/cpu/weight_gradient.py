"""Gradients of a convolution's weight and bias, which are sums over lanes as well as pixels.

Input rows are cut into strips. Each strip gives a partial gradient, and these are added in order,
so the result depends on the shapes alone and not on the number of threads.
"""

from numba import prange

from critlab.core.devices.cpu.compile import helper, kernel, part, parts_of, signed
from critlab.core.devices.cpu.simd import load, splat, store, sum_lanes
from critlab.core.devices.cpu.tiles import (
    LANEWISE_COLUMNS,
    LANEWISE_ROWS,
    PRODUCT_COLUMNS,
    PRODUCT_ROWS,
    lanewise_tile,
    product_tile,
)
from critlab.core.devices.cpu.transpose import transpose_tile
from critlab.core.devices.interface import LANES, Array

_SQUARE = LANES * LANES


@kernel
def across_channels(x: Array, dz: Array, pad: int, scratch: Array, partials: Array) -> None:
    """For many input channels: transpose `x`, so that a vector holds 16 channels of one sample.

    `partials` is (strips, c_out, side, side, vectors of input channels, LANES). `scratch` holds one
    transposed, padded row for each worker: (workers, pixels, vectors at a time, LANES, LANES).
    """
    workers = len(scratch)
    tasks = len(partials) * parts_of(partials.shape[4], scratch.shape[2])
    for worker in prange(workers):
        first, count = part(worker, workers, tasks)
        for task in range(first, first + count):
            _strip_across_channels(x, dz, pad, scratch[worker], partials, task)


@helper
def _strip_across_channels(
    x: Array, dz: Array, pad: int, line: Array, partials: Array, task: int
) -> None:
    packs, height, width, c_in, _ = x.shape
    _, out_height, out_width, c_out, _ = dz.shape
    strips, _, side, _, vectors, _ = partials.shape
    pixels, span = line.shape[:2]
    chunks = parts_of(vectors, span)
    strip, chunk = divmod(task, chunks)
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
            _clear(partials, start + tap * tap_stride, n_vectors)
    _clear(line, 0, pad * span * LANES)
    _clear(line, (pad + width) * span * _SQUARE, (pixels - pad - width) * span * LANES)
    for row in range(first_row, first_row + n_rows):
        for pixel in range(width):
            for v in range(n_vectors):
                channel = (vector + v) * LANES
                source = (((row * width + pixel) * c_in + channel) * LANES, LANES)
                target = (((pad + pixel) * span + v) * _SQUARE, LANES)
                transpose_tile(x, source, c_in - channel, line, target)
        pack, y = divmod(row, height)
        for ky in range(max(0, y + pad - out_height + 1), min(side, y + pad + 1)):
            dz_row = (pack * out_height + y + pad - ky) * out_width * c_out
            for tile in range(row_tiles * column_tiles):
                out, n_out = part(tile // column_tiles, row_tiles, c_out)
                column, n_columns = part(tile % column_tiles, column_tiles, columns)
                at = start + out * out_stride + ky * side * tap_stride + column * column_stride
                product_tile(
                    (n_out, n_columns, out_width, LANES),
                    dz,
                    ((dz_row + out) * LANES, LANES, c_out * LANES, 1),
                    line,
                    (column * _SQUARE, _SQUARE, span * _SQUARE, LANES),
                    partials,
                    (at, out_stride, column_stride),
                    accumulate,
                )


@kernel
def across_lanes(
    x: Array, dz: Array, pad: int, scratch: Array, sums: Array, partials: Array
) -> None:
    """For few input channels: multiply lane by lane, and add the lanes up at the end.

    `partials` is (strips, c_out, side, side, c_in). Each worker has a band of padded rows in
    `scratch` (workers, rows, pixels, c_in, LANES) and a vector for each weight in `sums`.
    """
    workers = len(scratch)
    for worker in prange(workers):
        first, count = part(worker, workers, len(partials))
        for strip in range(first, first + count):
            _strip_across_lanes(x, dz, pad, scratch[worker], sums[worker], partials, strip)


@helper
def _strip_across_lanes(
    x: Array, dz: Array, pad: int, band: Array, sums: Array, partials: Array, strip: int
) -> None:
    packs, height, width, c_in, _ = x.shape
    _, out_height, out_width, c_out, _ = dz.shape
    strips, _, side, _, _ = partials.shape
    run = side * c_in
    band_row, dz_row = band.shape[1] * c_in * LANES, out_width * c_out * LANES
    row_tiles, column_tiles = parts_of(c_out, LANEWISE_ROWS), parts_of(run, LANEWISE_COLUMNS)

    _clear(sums, 0, len(sums))
    _clear(band, 0, band.size // LANES)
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
                    )
        row += n_rows
    flat = partials[strip].flat
    for index in range(len(sums)):
        flat[index] = sum_lanes(load(sums, index * LANES))


@kernel
def bias_partials(dz: Array, partials: Array) -> None:
    """`partials` is (packs, channels)."""
    for pack in prange(len(dz)):
        _pack_bias(dz[pack], partials[pack])


@helper
def _pack_bias(dz: Array, partial: Array) -> None:
    height, width, channels, _ = dz.shape
    for channel in range(channels):
        partial[channel] = 0
    for row in range(height):
        for channel in range(channels):
            total = splat(0)
            for pixel in range(row * width, (row + 1) * width):
                total += load(dz, (pixel * channels + channel) * LANES)
            partial[channel] += sum_lanes(total)


@kernel
def add_partials(partials: Array, total: Array) -> None:
    """Sum (parts, rows, padded columns) in order into (rows, columns)."""
    pieces = parts_of(total.shape[1], _SQUARE)
    for task in prange(len(total) * pieces):
        _add_piece(partials, total, task, pieces)


@helper
def _add_piece(partials: Array, total: Array, task: int, pieces: int) -> None:
    parts, rows, padded = partials.shape
    columns = total.shape[1]
    row, piece = divmod(signed(task), pieces)
    start, end = piece * _SQUARE, min(columns, (piece + 1) * _SQUARE)
    whole = end - end % LANES
    for column in range(start, whole, LANES):
        vector = splat(0)
        for index in range(parts):
            vector += load(partials, (index * rows + row) * padded + column)
        store(total, row * columns + column, vector)
    for column in range(whole, end):
        value = partials[0, row, column]
        for index in range(1, parts):
            value += partials[index, row, column]
        total[row, column] = value


@helper
def _clear(array: Array, start: int, vectors: int) -> None:
    for index in range(vectors):
        store(array, start + index * LANES, splat(0))
