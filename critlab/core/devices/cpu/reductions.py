"""Norms and Gram matrices of tensors shaped (packs, features, LANES)."""

import math

from numba import prange

from critlab.core.devices.cpu.compile import helper, kernel, part, parts_of
from critlab.core.devices.cpu.simd import load, splat, store, widen
from critlab.core.devices.cpu.tiles import LANEWISE_COLUMNS, LANEWISE_ROWS, lanewise_tile
from critlab.core.devices.interface import LANES, Array


@kernel
def squared_norms(tensor: Array, norms: Array) -> None:
    for pack in prange(len(tensor)):
        _pack_norms(tensor[pack], norms[pack])


@helper
def _pack_norms(values: Array, norms: Array) -> None:
    total = widen(splat(0))
    for at in range(0, values.size, LANES):
        value = widen(load(values, at))
        total += value * value
    store(norms, 0, total)


@kernel
def gram_partials(tensor: Array, scale: Array, scratch: Array, partials: Array) -> None:
    """The lower triangles of `scale · tensor`'s Gram matrices, one for each part of the features.

    `partials` is (parts, packs, packs, LANES), and `scratch` (workers, packs, run, LANES).
    """
    workers = len(scratch)
    for worker in prange(workers):
        first, count = part(worker, workers, len(partials))
        for index in range(first, first + count):
            features = part(index, len(partials), tensor.shape[1])
            _gram_of_part(tensor, scale, features, scratch[worker], partials[index])


@helper
def _gram_of_part(
    tensor: Array, scale: Array, features: tuple[int, int], packed: Array, gram: Array
) -> None:
    packs, run, _ = packed.shape
    first, count = features
    for start in range(first, first + count, run):
        length = min(run, first + count - start)
        for pack in range(packs):
            for feature in range(length):
                value = load(tensor, (pack * tensor.shape[1] + start + feature) * LANES)
                store(packed, (pack * run + feature) * LANES, value * load(scale, 0))
        for row in range(0, packs, LANEWISE_ROWS):
            end = min(row + LANEWISE_ROWS, packs)
            tiles = parts_of(end, LANEWISE_COLUMNS)
            for tile in range(tiles):
                column, n_columns = part(tile, tiles, end)
                lanewise_tile(
                    (end - row, n_columns, 1, length),
                    packed,
                    (row * run * LANES, run * LANES, 0, LANES),
                    packed,
                    (column * run * LANES, run * LANES, 0, LANES),
                    gram,
                    ((row * packs + column) * LANES, packs * LANES, LANES),
                    start > first,
                )


@kernel
def gram_scale(norms: Array, scale: Array) -> None:
    """For each lane, a power of two that brings its products into float32's range."""
    for lane in range(LANES):
        largest = 0.0
        for pack in range(len(norms)):
            largest = max(largest, norms[pack, lane])
        exponent = round(math.log2(largest) / 2) if 0 < largest < math.inf else 0
        scale[lane] = 2.0 ** -min(max(exponent, -126), 126)


@kernel
def gram_total(partials: Array, scale: Array, gram: Array) -> None:
    """Add the parts in float64 and undo the scale. `gram` is (packs, packs, LANES)."""
    parts, packs = partials.shape[:2]
    unscale = 1 / (widen(load(scale, 0)) * widen(load(scale, 0)))
    for row in range(packs):
        for column in range(row + 1):
            total = widen(splat(0))
            for index in range(parts):
                total += widen(load(partials, ((index * packs + row) * packs + column) * LANES))
            store(gram, (row * packs + column) * LANES, total * unscale)
            store(gram, (column * packs + row) * LANES, total * unscale)
