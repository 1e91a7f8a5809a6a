"""Kernels that fill tensors (packs, features, LANES): with samples, or with probes."""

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
    for pack in prange(len(tensor)):
        _gather_pack(x, y, rows, tensor[pack], labels[pack], pack)


@helper
def _gather_pack(x: Array, y: Array, rows: Array, values: Array, labels: Array, pack: int) -> None:
    for start in range(0, len(values), 256):  # so that the lines being filled stay in cache
        for lane in range(LANES):
            slot = signed(pack) * LANES + lane
            row = rows[min(slot, len(rows) - 1)]
            labels[lane] = y[row] if slot < len(rows) else -1
            source, target = x[row, start : start + 256], values[start : start + 256]
            for feature in range(len(source)):
                target[feature, lane] = source[feature]


@kernel
def add_perturbed(step: Array, seed: int, epsilon: float, tensor: Array, labels: Array) -> None:
    for feature in range(tensor.shape[1]):
        for lane in range(LANES):
            sign = maths.rademacher_sign(feature * LANES + lane, step[0], seed)
            tensor[-1, feature, lane] = tensor[0, feature, lane] + epsilon * sign
            labels[-1, lane] = -1


@kernel
def expand_signs(bits: Array, tensor: Array) -> None:
    for pack in prange(len(bits)):
        _expand_pack(bits[pack], tensor[pack])


@helper
def _expand_pack(bits: Array, values: Array) -> None:
    for feature in range(len(bits)):
        store(values, feature * LANES, signs_of(bits[feature]))
