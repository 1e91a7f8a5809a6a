"""Norms and Gram matrices of tensors shaped (packs, features, LANES)."""

import numpy as np
from numpy.typing import NDArray

from critlab.core.devices.cpu.kernel import Kernel, Task, part, parts_of, share
from critlab.core.devices.cpu.runtime import Runtime
from critlab.core.devices.cpu.simd import load, splat, store, widen
from critlab.core.devices.cpu.tiles import LANEWISE_COLUMNS, LANEWISE_ROWS, lanewise_tile, stream
from critlab.core.devices.interface import LANES, Array

_PARTS = 8
_SAFE_SQUARE = 1e15  # and its inverse: sums of squares between them need no scaling
_RUN = 67  # features at a time. An odd number keeps the packs out of each other's cache sets.


def squared_norms(runtime: Runtime, tensor: Array) -> NDArray[np.float64]:
    norms = np.empty((len(tensor), LANES))
    runtime.launch(_squared_norms, runtime.tasks(len(tensor), tensor.size // LANES), tensor, norms)
    return norms


def gram(runtime: Runtime, tensor: Array) -> NDArray[np.float64]:
    if len(tensor) == 1:
        return squared_norms(runtime, tensor).T[:, None]
    products = _scaled_gram(runtime, tensor, np.ones(LANES, np.float32))
    largest = products.diagonal(axis1=1, axis2=2).max(axis=1)
    if largest.min() > 1 / _SAFE_SQUARE and largest.max() < _SAFE_SQUARE:
        return products
    # For each lane, a power of two that brings its products into float32's range.
    exponents = np.frexp(squared_norms(runtime, tensor).max(axis=0))[1] // 2
    return _scaled_gram(runtime, tensor, np.ldexp(np.float32(1), -exponents.clip(-126, 126)))


def _scaled_gram(runtime: Runtime, tensor: Array, scale: Array) -> NDArray[np.float64]:
    packs, features, _ = tensor.shape
    parts = min(_PARTS, parts_of(features, 8 * packs))
    partials, total = runtime.empty((parts, packs, packs, LANES)), np.empty((packs, packs, LANES))
    scratch = runtime.scratch("packed", parts, packs, _RUN, LANES)
    runtime.launch(_gram_partials, parts, tensor, scale, scratch, partials)
    runtime.launch(
        _gram_total, runtime.tasks(packs, partials.size // LANES), partials, scale, total
    )
    return total.transpose(2, 0, 1)


@Kernel
def _squared_norms(task: Task, tensor: Array, norms: Array) -> None:
    for pack in share(task, len(tensor)):
        values = tensor[pack]
        even = odd = widen(splat(0))  # two sums do not wait for each other
        for feature in range(len(values)):
            value = widen(load(values, feature * LANES))
            even, odd = odd, even + value * value
        store(norms, pack * LANES, even + odd)


@Kernel
def _gram_partials(
    task: Task, tensor: Array, scale: Array, scratch: Array, partials: Array
) -> None:
    """The lower triangles of `scale · tensor`'s Gram matrices, for one part of the features."""
    packed, gram = scratch[task.worker], partials[task.number]
    packs, run, _ = packed.shape
    first, count = part(task.number, task.total, tensor.shape[1])
    for start in range(first, first + count, run):
        length = min(run, first + count - start)
        for pack in range(packs):
            for feature in range(length):
                value = load(tensor, (pack * tensor.shape[1] + start + feature) * LANES)
                store(packed, (pack * run + feature) * LANES, value * load(scale, 0))
        fetched = -1  # each tile fetches one pack's next run
        for row in range(0, packs, LANEWISE_ROWS):
            end = min(row + LANEWISE_ROWS, packs)
            tiles = parts_of(end, LANEWISE_COLUMNS)
            for tile in range(tiles):
                column, n_columns = part(tile, tiles, end)
                fetched = min(fetched + 1, packs - 1)
                lanewise_tile(
                    (end - row, n_columns, 1, length),
                    packed,
                    (row * run * LANES, run * LANES, 0, LANES),
                    packed,
                    (column * run * LANES, run * LANES, 0, LANES),
                    gram,
                    ((row * packs + column) * LANES, packs * LANES, LANES),
                    start > first,
                    stream(tensor, (fetched * tensor.shape[1] + start + run) * LANES, LANES),
                )


@Kernel
def _gram_total(task: Task, partials: Array, scale: Array, gram: Array) -> None:
    """Add the parts in float64 and undo the scale. `gram` is (packs, packs, LANES)."""
    parts, packs = len(partials), len(gram)
    unscale = 1 / (widen(load(scale, 0)) * widen(load(scale, 0)))
    for row in range(task.number, packs, task.total):
        for column in range(row + 1):
            total = widen(splat(0))
            for index in range(parts):
                total += widen(load(partials, ((index * packs + row) * packs + column) * LANES))
            store(gram, (row * packs + column) * LANES, total * unscale)
            store(gram, (column * packs + row) * LANES, total * unscale)
