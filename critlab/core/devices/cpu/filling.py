"""Kernels that fill tensors (blocks, features, LANES): with samples, or with probes."""

from numba import prange

from critlab.core.devices import maths
from critlab.core.devices.cpu.compile import helper, kernel, signed
from critlab.core.devices.cpu.simd import signs_of, store
from critlab.core.devices.interface import LANES, Array


@kernel
def choose(step: Array, total: int, batch_size: int, seed: int, rows: Array) -> None:
    for slot in range(len(rows)):
        rows[slot] = maths.batch_sample(slot, step[0], total, batch_size, seed)


@kernel
def gather(x: Array, y: Array, rows: Array, tensor: Array, labels: Array) -> None:
    for block in prange(len(tensor)):
        _gather_block(x, y, rows, tensor[block], labels[block], block)


@helper
def _gather_block(
    x: Array, y: Array, rows: Array, values: Array, labels: Array, block: int
) -> None:
    for start in range(0, len(values), 256):  # so that the lines being filled stay in cache
        for lane in range(LANES):
            slot = signed(block) * LANES + lane
            row = rows[min(slot, len(rows) - 1)]
            labels[lane] = y[row] if slot < len(rows) else -1
            source, target = x[row, start : start + 256], values[start : start + 256]
            for feature in range(len(source)):
                target[feature, lane] = source[feature]


@kernel
def add_twin(step: Array, seed: int, nudge: float, tensor: Array, labels: Array) -> None:
    for feature in range(tensor.shape[1]):
        for lane in range(LANES):
            sign = maths.nudge_sign(feature * LANES + lane, step[0], seed)
            tensor[-1, feature, lane] = tensor[0, feature, lane] + nudge * sign
            labels[-1, lane] = -1


@kernel
def expand_signs(bits: Array, tensor: Array) -> None:
    for block in prange(len(bits)):
        _expand_block(bits[block], tensor[block])


@helper
def _expand_block(bits: Array, values: Array) -> None:
    for feature in range(len(bits)):
        store(values, feature * LANES, signs_of(bits[feature]))
