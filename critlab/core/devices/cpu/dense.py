"""A dense layer and its input gradient, which read the same weights along different axes."""

from critlab.core.devices.cpu.kernel import Kernel, Task, part, parts_of
from critlab.core.devices.cpu.runtime import NOTHING, Runtime
from critlab.core.devices.cpu.simd import splat, store
from critlab.core.devices.cpu.tiles import (
    PRODUCT_COLUMNS,
    PRODUCT_ROWS,
    product_tile,
    stream,
)
from critlab.core.devices.interface import LANES, Array

# A task's packs, outputs and inputs at a time are as many as stay in the second cache.
_PACKS, _OUTPUTS = 12, 256
_INPUTS, _STRIDED_INPUTS = 1024, 128
_SMALL = 2**16  # weights that every thread may as well read in full


def is_dense(tensor: Array, weight: Array) -> bool:
    return bool(tensor.shape[1:3] == weight.shape[1:3] == (1, 1))


def forward(runtime: Runtime, x: Array, weight: Array, bias: Array) -> Array:
    return _product(runtime, x, weight, bias, len(weight), (weight.shape[3], 1, _INPUTS))


def back(runtime: Runtime, dz: Array, weight: Array) -> Array:
    inputs = weight.shape[3]
    return _product(runtime, dz, weight, NOTHING, inputs, (1, inputs, _STRIDED_INPUTS))


def _product(
    runtime: Runtime, x: Array, weight: Array, bias: Array, outputs: int, walk: tuple[int, int, int]
) -> Array:
    packs, z = len(x), runtime.empty((len(x), 1, 1, outputs, LANES))
    wanted = runtime.tasks(2 * runtime.threads, packs * weight.size)
    blocks, bands = parts_of(packs, _PACKS), parts_of(outputs, _OUTPUTS)
    if weight.size <= _SMALL or outputs < wanted * LANES:
        blocks = max(blocks, min(wanted, parts_of(packs, 2)))
    bands = max(bands, min(parts_of(wanted, blocks), parts_of(outputs, PRODUCT_ROWS)))
    runtime.launch(_multiply, blocks * bands, x, weight, bias, *walk, bands, z)
    return z


@Kernel
def _multiply(
    task: Task,
    x: Array,
    weight: Array,
    bias: Array,
    output_stride: int,
    input_stride: int,
    run: int,
    bands: int,
    z: Array,
) -> None:
    inputs, outputs = x.shape[3], z.shape[3]
    first_pack, packs = part(task.number // bands, task.total // bands, len(x))
    first_tile, tiles = part(task.number % bands, bands, parts_of(outputs, PRODUCT_ROWS))
    first, end = first_tile * PRODUCT_ROWS, min(outputs, (first_tile + tiles) * PRODUCT_ROWS)
    groups = parts_of(packs, PRODUCT_COLUMNS)
    for pack in range(first_pack, first_pack + packs if len(bias) else 0):
        for out in range(first, end):
            store(z, (pack * outputs + out) * LANES, splat(bias[out]))
    for start in range(0, inputs, run):
        count = min(run, inputs - start)
        for out in range(first, end, PRODUCT_ROWS):
            at = out * output_stride + start * input_stride
            for group in range(groups):
                if input_stride == 1:  # the groups share the fetching of the next tile's rows
                    stride = parts_of(PRODUCT_ROWS, groups)
                    ahead = stream(
                        weight, at + PRODUCT_ROWS * inputs + group * stride * count, stride
                    )
                else:
                    ahead = stream(weight, at + 2 * LANES, 0 if group else input_stride)
                pack, n_packs = part(group, groups, packs)
                product_tile(
                    (min(PRODUCT_ROWS, end - out), n_packs, 1, count),
                    weight,
                    (at, output_stride, 0, input_stride),
                    x,
                    (((first_pack + pack) * inputs + start) * LANES, inputs * LANES, 0, LANES),
                    z,
                    (((first_pack + pack) * outputs + out) * LANES, LANES, outputs * LANES),
                    start > 0 or len(bias) > 0,
                    ahead,
                )
