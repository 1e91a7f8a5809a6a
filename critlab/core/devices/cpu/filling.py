"""Kernels that fill tensors (packs, features, lanes): with samples, or with probes."""

from critlab.core.devices import maths
from critlab.core.devices.cpu.kernel import Kernel, Task, share
from critlab.core.devices.cpu.simd import signs_of, store
from critlab.core.devices.interface import LANES, Array

_RUN = 256  # features at a time, so that the lines being filled stay in cache


@Kernel
def choose(_: Task, step: Array, total: int, batch_size: int, seed: int, rows: Array) -> None:
    for slot in range(len(rows)):
        rows[slot] = maths.batch_sample(slot, step[0], total, batch_size, seed)


@Kernel
def gather(task: Task, x: Array, y: Array, rows: Array, tensor: Array, labels: Array) -> None:
    """`labels` is flat."""
    packs, features, lanes = tensor.shape
    for slot in share(task, len(labels)):
        labels[slot] = y[rows[slot]] if slot < len(rows) else -1
    for pack in share(task, packs):
        for start in range(0, features, _RUN):
            for lane in range(lanes):
                source = x[rows[min(pack * lanes + lane, len(rows) - 1)]]
                for feature in range(start, min(start + _RUN, features)):
                    tensor[pack, feature, lane] = source[feature]


@Kernel
def add_perturbed(_: Task, step: Array, seed: int, epsilon: float, tensor: Array) -> None:
    for feature in range(tensor.shape[1]):
        for lane in range(LANES):
            sign = maths.rademacher_sign(feature * LANES + lane, step[0], seed)
            tensor[-1, feature, lane] = tensor[0, feature, lane] + epsilon * sign


@Kernel
def expand_signs(task: Task, bits: Array, tensor: Array) -> None:
    """`bits` is flat."""
    for index in share(task, len(bits)):
        store(tensor, index * LANES, signs_of(bits[index]))
