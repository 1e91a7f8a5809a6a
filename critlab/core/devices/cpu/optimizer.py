"""The optimisers' update.

For large weights it waits on memory, while their gradient waits on arithmetic. So the gradient of
a wide dense layer is put off until the update, and made band by band while the next band's weights
and moments are fetched. It is never stored whole.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from critlab.core.devices import maths
from critlab.core.devices.cpu import elementary  # noqa: F401  (teaches `math` about vectors)
from critlab.core.devices.cpu.dense import is_dense
from critlab.core.devices.cpu.kernel import Kernel, Task, part, parts_of, share
from critlab.core.devices.cpu.lowering import helper
from critlab.core.devices.cpu.runtime import NOTHING, Runtime
from critlab.core.devices.cpu.simd import Vector, load, splat, splat_at, store, where
from critlab.core.devices.cpu.tiles import PRODUCT_COLUMNS, PRODUCT_ROWS, product_tile, stream
from critlab.core.devices.cpu.transpose import transpose_tile
from critlab.core.devices.interface import LANES, Array, Rates

_LARGE = 2**17  # weights, which with their moments fill the second cache
_MOST_INPUTS = 2**18  # values in a batch, all of which every band reads


class Postponed(NamedTuple):
    """The gradient of a dense layer's weight."""

    x: Array
    dz: Array
    d_weight: Array


def pays_to_postpone(x: Array, dz: Array, d_weight: Array) -> bool:
    """Until the update, `x` and `dz` are kept, so they must be small beside the weight."""
    in_vectors = x.shape[-1] == LANES and x.shape[3] % LANES == 0
    is_large = d_weight.size >= max(_LARGE, x.size + dz.size) and x.size <= _MOST_INPUTS
    return bool(is_dense(x, d_weight) and in_vectors and is_large)


def update(
    runtime: Runtime,
    rule: str,
    postponed: list[Postponed],
    values: Array,
    gradient: Array,
    moments: Array,
    step: Array,
    rates: Rates,
) -> None:
    """The `postponed` gradients are parts of `gradient`."""
    decays = NOTHING if rates.decays is None else rates.decays
    state = values, moments.reshape(-1), step, rates.by_step, decays
    kernels, done = _kernels(rule), 0

    def update_until(end: int) -> None:
        if vectors := (end - done) // LANES:
            tasks = runtime.tasks(vectors, 8 * vectors)
            runtime.launch(kernels.plain, tasks, *state, done, gradient[done:end])

    for x, dz, d_weight in sorted(postponed, key=lambda each: each.d_weight.ctypes.data):
        update_until(start := (d_weight.ctypes.data - gradient.ctypes.data) // 4)
        packs, inputs = len(x), x.shape[3]
        turned = runtime.empty((inputs // LANES, packs, LANES, LANES))
        runtime.launch(_turn, runtime.tasks(len(turned), x.size // 4), x, turned)
        # Each task begins with a band that nothing has fetched, so there are few.
        tasks = min(
            runtime.tasks(parts_of(len(d_weight), PRODUCT_ROWS), d_weight.size), 4 * runtime.threads
        )
        bands = runtime.scratch("band", tasks, PRODUCT_ROWS * inputs)
        runtime.launch(kernels.fused, tasks, *state, start, turned, dz, bands)
        done = start + d_weight.size
    update_until(len(values))


@Kernel
def _turn(task: Task, x: Array, turned: Array) -> None:
    """So that a vector holds 16 inputs of one sample."""
    vectors, packs, _, _ = turned.shape
    for vector in share(task, vectors):
        for pack in range(packs):
            source = ((pack * vectors + vector) * LANES * LANES, LANES, LANES)
            target = ((vector * packs + pack) * LANES * LANES, LANES, LANES)
            transpose_tile(x, source, turned, target)


class _Kernels(NamedTuple):
    plain: Kernel
    fused: Kernel


@functools.cache
def _kernels(name: str) -> _Kernels:
    apply = _applying(maths.UPDATE_RULES[name])

    def update(
        task: Task,
        values: Array,
        moments: Array,
        step: Array,
        rates: Array,
        decays: Array,
        start: int,
        gradient: Array,
    ) -> None:
        first, count = part(task.number, task.total, len(gradient) // LANES)
        unbias, at = maths.unbias_factors(step[0], splat), first * LANES
        lr = splat(rates[step[0] % len(rates)])
        apply(values, moments, start + at, gradient, at, count, lr, decays, unbias)

    def update_dense(
        task: Task,
        values: Array,
        moments: Array,
        step: Array,
        rates: Array,
        decays: Array,
        start: int,
        turned: Array,
        dz: Array,
        bands: Array,
    ) -> None:
        band, unbias = bands[task.worker], maths.unbias_factors(step[0], splat)
        lr = splat(rates[step[0] % len(rates)])
        vectors, packs, _, _ = turned.shape
        inputs, outputs, samples = vectors * LANES, dz.shape[3], packs * LANES
        tiles = parts_of(vectors, PRODUCT_COLUMNS)
        # The tiles take turns to fetch the next band's values, first moments and second moments.
        stride = min(LANES, parts_of(len(band), max(1, tiles // 3) * samples))
        for index in share(task, parts_of(outputs, PRODUCT_ROWS)):
            out = index * PRODUCT_ROWS
            rows, at = min(PRODUCT_ROWS, outputs - out), start + out * inputs
            for tile in range(tiles):
                vector, n_vectors = part(tile, tiles, vectors)
                wanted = at + len(band) + tile // 3 * samples * stride
                ahead = stream(values, wanted, stride)
                if tile % 3:
                    ahead = stream(moments, wanted + (tile % 3 - 1) * len(values), stride)
                product_tile(
                    (rows, n_vectors, packs, LANES),
                    dz,
                    (out * LANES, LANES, outputs * LANES, 1),
                    turned,
                    (vector * samples * LANES, samples * LANES, LANES * LANES, LANES),
                    band,
                    (vector * LANES, inputs, LANES),
                    False,
                    ahead,
                )
            apply(values, moments, at, band, 0, rows * vectors, lr, decays, unbias)

    return _Kernels(Kernel(update, name), Kernel(update_dense, name))


def _applying(rule: Callable[..., maths.Update]) -> Callable[..., None]:
    @helper
    def apply(
        values: Array,
        moments: Array,
        start: int,
        gradient: Array,
        gradient_start: int,
        vectors: int,
        lr: Vector,
        decays: Array,
        unbias: tuple[Vector, Vector],
    ) -> None:
        for vector in range(vectors):
            at = start + vector * LANES
            value = load(values, at)
            if len(decays):
                value = maths.decayed(value, lr, splat_at(decays, start // LANES + vector))
            slope = load(gradient, gradient_start + vector * LANES)
            change, first, second = rule(
                slope, load(moments, at), load(moments, len(values) + at), lr, unbias, splat
            )
            store(values, at, value - change)
            store(moments, at, _flushed(first))
            store(moments, len(values) + at, _flushed(second))

    return apply


@helper
def _flushed(moment: Vector) -> Vector:
    """A dead unit's moments decay into denormals and stay there, which slows many CPUs."""
    return where(abs(moment) < 1e-35, 0, moment)
