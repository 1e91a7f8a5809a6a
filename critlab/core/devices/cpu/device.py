"""The CPU as a `Device`: allocates results, chooses kernels and launches them."""

import functools
import platform
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from critlab import machine
from critlab.core.devices.cpu import (
    convolution,
    filling,
    optimizer,
    pooling,
    reductions,
    small_batches,
    training,
    weight_gradient,
)
from critlab.core.devices.cpu.activation import activation_kernels
from critlab.core.devices.cpu.kernel import Kernel
from critlab.core.devices.cpu.memory import aligned
from critlab.core.devices.cpu.runtime import NOTHING, Runtime
from critlab.core.devices.cpu.tiles import link_tiles
from critlab.core.devices.interface import LANES, Activated, Array, Norm, Rates, Samples, packs_for

_FEW_SAMPLES = 6  # beyond this, a pack with empty lanes costs less than one sample at a time


class CpuDevice:
    kind = "cpu"
    index = 0
    chunk_bytes = 2**21
    kept_bytes = 2**28

    def __init__(self) -> None:
        link_tiles()
        self._runtime = runtime = Runtime()
        self._empty, self._launch = runtime.empty, runtime.launch
        self._lanes = LANES  # of the batches that are drawn
        self._postponed: list[optimizer.Postponed] | None = None  # a list in replayable work
        threads = "1 thread" if runtime.threads == 1 else f"{runtime.threads} threads"
        self.description = f"{_processor_name()}, {threads}"

    def _over(self, tensor: Array, kernel: Kernel, *args: Any) -> None:
        """Launch a kernel that passes over `tensor`, pack by pack."""
        tasks = self._runtime.tasks(len(tensor), 4 * tensor.size // LANES)
        self._launch(kernel, tasks, *args)

    def upload(self, host: NDArray[Any]) -> Array:
        array = aligned(host.shape, host.dtype)
        array[...] = host
        return array

    def share(self, host: NDArray[Any]) -> Array:
        return np.require(host, requirements=["C", "W"])

    def download(self, array: Array) -> NDArray[Any]:
        return np.array(array)

    def write(self, array: Array, host: NDArray[Any]) -> None:
        array[...] = host

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        array = aligned(shape, dtype)
        array.fill(0)
        return array

    def free_bytes(self) -> int:
        return machine.free_memory()

    def replayable(self, work: Callable[[], None], count: int | None = None) -> Callable[[], None]:
        def recorded_work() -> None:
            self._lanes, self._postponed = 1 if count and count <= _FEW_SAMPLES else LANES, []
            try:
                work()
                for x, dz, d_weight in self._postponed:  # no update came
                    weight_gradient.write_gradients(self._runtime, x, dz, 0, d_weight, None)
            finally:
                self._lanes, self._postponed = LANES, None

        return self._runtime.replayable(recorded_work)

    def compile_ahead(self, work: Callable[[], object]) -> None:
        """No kernel here depends on a network's shape."""

    def take(self, samples: Samples, start: int, count: int) -> tuple[Array, Array]:
        return self._gather(samples, np.arange(start, start + count), spare_packs=0)

    def draw(
        self, samples: Samples, step: Array, seed: int, batch_size: int, count: int, epsilon: float
    ) -> tuple[Array, Array]:
        rows = self._empty((count,), np.int64)
        self._launch(filling.choose, 1, step, len(samples.y), batch_size, seed, rows)
        tensor, labels = self._gather(samples, rows, spare_packs=1 if epsilon else 0)
        if epsilon:
            self._launch(filling.add_perturbed, 1, step, seed, epsilon, _flat(tensor))
        return tensor, labels

    def _gather(self, samples: Samples, rows: Array, spare_packs: int) -> tuple[Array, Array]:
        packs = packs_for(len(rows)) if self._lanes == LANES else len(rows)
        tensor = self._empty((packs + spare_packs, *samples.x.shape[1:], self._lanes))
        labels = self._empty((packs_for(len(rows)) + spare_packs, LANES), np.int32)
        table, filled = samples.x.reshape(len(samples.x), -1), _flat(tensor)[:packs]
        tasks = self._runtime.tasks(packs, filled.size)
        self._launch(filling.gather, tasks, table, samples.y, rows, filled, labels.reshape(-1))
        return tensor, labels

    def rademacher(self, bits: NDArray[np.uint16]) -> Array:
        tensor = self._empty((*bits.shape, LANES))
        self._over(tensor, filling.expand_signs, bits.ravel(), tensor)
        return tensor

    def convolve(
        self, x: Array, weight: Array, bias: Array | None, pad: int, size: tuple[int, int]
    ) -> Array:
        convolve = small_batches.convolve if _has_one_lane(x) else convolution.convolve
        return convolve(self._runtime, x, weight, NOTHING if bias is None else bias, pad, size)

    def convolve_back(self, dz: Array, weight: Array, pad: int, size: tuple[int, int]) -> Array:
        back = small_batches.convolve_back if _has_one_lane(dz) else convolution.convolve_back
        return back(self._runtime, dz, weight, pad, size)

    def convolve_gradient(
        self, x: Array, dz: Array, pad: int, d_weight: Array, d_bias: Array | None
    ) -> None:
        if _has_one_lane(x):
            small_batches.write_gradients(self._runtime, x, dz, pad, d_weight, d_bias)
        elif self._postponed is not None and optimizer.pays_to_postpone(x, dz, d_weight):
            self._postponed.append(optimizer.Postponed(x, dz, d_weight))
            weight_gradient.write_bias_gradient(self._runtime, dz, d_bias)
        else:
            weight_gradient.write_gradients(self._runtime, x, dz, pad, d_weight, d_bias)

    def activate(self, z: Array, activation: str, norm: Norm | None) -> tuple[Array, Activated]:
        h = self._empty(z.shape)
        at = Activated(z, activation, norm, self._empty((len(z), 2, LANES)))
        self._over(h, activation_kernels(activation).forward, *_unpacked(at), _by_feature(h))
        return h, at

    def activate_jvp(self, dz: Array, at: Activated, spent: bool = False) -> Array:
        dh, jvp = dz if spent else self._empty(dz.shape), activation_kernels(at.activation).jvp
        self._over(dh, jvp, *_unpacked(at), _by_feature(dz), _by_feature(dh))
        return dh

    def activate_back(self, dh: Array, at: Activated, d_norm: Norm | None) -> Array:
        backward = activation_kernels(at.activation).backward
        partials = self._empty((2, len(dh), d_norm.gamma.size if d_norm else 0))
        self._over(dh, backward, *_unpacked(at), _by_feature(dh), *partials)
        for shares, total in zip(partials, d_norm or (), strict=False):
            weight_gradient.add_partials(self._runtime, shares, total)
        return dh

    def pool(self, x: Array) -> Array:
        return self.pool_jvp(x, x)

    def pool_jvp(self, dx: Array, x: Array) -> Array:
        packs, height, width, channels, lanes = dx.shape
        dy = self._empty((packs, height // 2, width // 2, channels, lanes))
        self._over(dx, pooling.pick, x, dx, dy)
        return dy

    def pool_back(self, dy: Array, x: Array) -> Array:
        dx = self._empty((len(dy), *x.shape[1:]))
        self._over(dx, pooling.spread, x, dy, dx)
        return dx

    def add_scaled(self, y: Array, scale: float, x: Array) -> None:
        self._over(y, training.add_scaled, y.reshape(-1), float(scale), x.reshape(-1))

    def cross_entropy(self, logits: Array, labels: Array, count: int) -> tuple[Array, Array]:
        return self._loss(training.cross_entropy, logits, count, labels)

    def squared_error(
        self, outputs: Array, labels: Array, targets: Array, count: int
    ) -> tuple[Array, Array]:
        return self._loss(training.squared_error, outputs, count, labels, targets)

    def _loss(
        self, kernel: Kernel, outputs: Array, count: int, *truth: Array
    ) -> tuple[Array, Array]:
        if _has_one_lane(outputs):
            pack = small_batches.to_pack(self._runtime, outputs)
            scores, d_outputs = self._loss(kernel, pack, count, *truth)
            return scores, small_batches.from_pack(self._runtime, d_outputs, count)
        scores, d_outputs = self._empty((len(outputs), 2, LANES)), self._empty(outputs.shape)
        self._over(outputs, kernel, _flat(outputs), *truth, count, scores, _flat(d_outputs))
        return scores, d_outputs

    def hold_gain(
        self, x: Array, h: Array, dh: Array, weight: float, epsilon: float, relative: bool
    ) -> None:
        by_pack = (tensor.reshape(len(tensor), -1) for tensor in (x, h, dh))
        self._launch(training.hold_gain, 1, *by_pack, float(weight), epsilon, relative)

    def update(
        self, rule: str, values: Array, gradient: Array, moments: Array, step: Array, rates: Rates
    ) -> None:
        postponed = self._postponed or []
        optimizer.update(self._runtime, rule, postponed, values, gradient, moments, step, rates)
        postponed.clear()

    def finish_step(self, scores: Array, count: int, losses: Array, step: Array) -> None:
        self._launch(training.finish_step, 1, scores, count, losses, step)

    def squared_norms(self, tensor: Array) -> NDArray[np.float64]:
        return reductions.squared_norms(self._runtime, _flat(tensor))

    def gram(self, tensor: Array) -> NDArray[np.float64]:
        return reductions.gram(self._runtime, _flat(tensor))


def _has_one_lane(tensor: Array) -> bool:
    return bool(tensor.shape[-1] == 1)


def _flat(tensor: Array) -> Array:
    return tensor.reshape(len(tensor), -1, tensor.shape[-1])


def _by_feature(tensor: Array) -> Array:
    return tensor.reshape(len(tensor), -1) if _has_one_lane(tensor) else _flat(tensor)


def _unpacked(at: Activated) -> tuple[Array, ...]:
    gamma, beta = at.norm or (NOTHING, NOTHING)
    return _by_feature(at.z), gamma.reshape(-1), beta.reshape(-1), at.moments


@functools.cache
def _processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return named[1] if named else platform.machine()
