"""The CPU as a `Device`: allocates results, chooses kernels and launches them."""

import math
import platform
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from critlab.core.devices.cpu import (
    convolution,
    filling,
    pooling,
    reductions,
    training,
    weight_gradient,
)
from critlab.core.devices.cpu.activation import activation_kernels
from critlab.core.devices.cpu.compile import Kernel, parts_of, thread_count
from critlab.core.devices.cpu.memory import Pool, aligned, unowned
from critlab.core.devices.cpu.tiles import PRODUCT_COLUMNS, link_tiles
from critlab.core.devices.interface import LANES, Activated, Array, Norm, Samples, packs_for

NOTHING = np.empty(0, np.float32)
# Sums are cut into about this many tasks. More would feed more threads, and cost more to add up.
_TASKS = 16
_STRIP_PIXELS = 64
_FEW_SAMPLES = 6  # beyond this, empty lanes cost less than cutting images into patches


class CpuDevice:
    kind = "cpu"
    chunk_bytes = 2**21

    def __init__(self) -> None:
        self._workers = thread_count()
        link_tiles()
        self._pool = Pool()
        self._tape: list[tuple[Kernel, list[Any]]] | None = None
        self.description = f"{_processor_name()}, {self._workers} thread{'s' * (self._workers > 1)}"

    def _launch(self, kernel: Kernel, *args: Any) -> None:
        kernel(*args)
        if self._tape is not None:
            self._tape.append(
                (kernel, [unowned(a) if isinstance(a, np.ndarray) else a for a in args])
            )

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
        return int(psutil.virtual_memory().available)

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        """Records the launches once, so that later calls skip the Python around them."""
        tape: list[tuple[Kernel, list[Any]]] = []
        private = Pool()  # a tensor that other work holds must never be replayed over

        def replay() -> None:
            if tape:
                for kernel, args in tape:
                    kernel(*args)
                return
            shared, self._pool, self._tape = self._pool, private, []
            try:
                work()
                tape.extend(self._tape)
            finally:
                self._pool, self._tape = shared, None

        return replay

    def for_batches_of(self, count: int) -> "CpuDevice":
        from critlab.core.devices.cpu.few import FewSamplesDevice  # a subclass

        return FewSamplesDevice() if count <= _FEW_SAMPLES else self

    def take(self, samples: Samples, start: int, count: int) -> tuple[Array, Array]:
        return self._gather(samples, np.arange(start, start + count), spare_packs=0)

    def draw(
        self, samples: Samples, step: Array, seed: int, batch_size: int, count: int, epsilon: float
    ) -> tuple[Array, Array]:
        rows = self._pool.empty((count,), np.int64)
        self._launch(filling.choose, step, len(samples.y), batch_size, seed, rows)
        tensor, labels = self._gather(samples, rows, spare_packs=int(epsilon != 0))
        if epsilon:
            self._launch(filling.add_twin, step, seed, epsilon, _flat(tensor), labels)
        return tensor, labels

    def _gather(self, samples: Samples, rows: Array, spare_packs: int) -> tuple[Array, Array]:
        packs = packs_for(len(rows))
        tensor = self._pool.empty((packs + spare_packs, *samples.x.shape[1:], LANES))
        labels = self._pool.empty((len(tensor), LANES), np.int32)
        table = samples.x.reshape(len(samples.x), -1)
        self._launch(filling.gather, table, samples.y, rows, _flat(tensor)[:packs], labels)
        return tensor, labels

    def rademacher(self, bits: NDArray[np.uint16]) -> Array:
        tensor = self._pool.empty((*bits.shape, LANES))
        self._launch(filling.expand_signs, bits.reshape(len(bits), -1), _flat(tensor))
        return tensor

    def convolve(
        self, x: Array, weight: Array, bias: Array | None, pad: int, size: tuple[int, int]
    ) -> Array:
        z = self._pool.empty((len(x), *size, len(weight), LANES))
        self._launch(convolution.convolve, x, weight, NOTHING if bias is None else bias, pad, z)
        return z

    def convolve_back(self, dz: Array, weight: Array, pad: int, size: tuple[int, int]) -> Array:
        c_out, side, _, c_in = weight.shape
        flipped = self._pool.empty((c_in, side * side, c_out))
        self._launch(convolution.flip, weight.reshape(c_out, -1, c_in), flipped)
        return self.convolve(
            dz, flipped.reshape(c_in, side, side, c_out), None, side - 1 - pad, size
        )

    def convolve_gradient(
        self, x: Array, dz: Array, pad: int, d_weight: Array, d_bias: Array | None
    ) -> None:
        _, side, _, c_in = d_weight.shape
        if side == 1 and x.shape[1:3] == (1, 1):
            # A dense layer's packs are summed over just as a row of pixels is.
            x, dz = (tensor.reshape(1, 1, len(tensor), -1, LANES) for tensor in (x, dz))
            self._gradient_across_channels(x, dz, pad, d_weight)
        elif c_in <= 12 or 16 < c_in <= 20:  # too few to fill vectors of channels
            self._gradient_across_lanes(x, dz, pad, d_weight)
        else:
            self._gradient_across_channels(x, dz, pad, d_weight)
        if d_bias is not None:
            partials = self._pool.empty((len(dz), len(d_bias)))
            self._launch(weight_gradient.bias_partials, dz, partials)
            self._add_partials(partials, d_bias)

    def _gradient_across_channels(self, x: Array, dz: Array, pad: int, d_weight: Array) -> None:
        c_out, side, _, c_in = d_weight.shape
        vectors = parts_of(c_in, LANES)
        span = min(vectors, PRODUCT_COLUMNS) if side == 1 else 1
        strips = _strips(x, dz, parts_of(_TASKS, parts_of(vectors, span)))
        shape = (strips, c_out, side, side, vectors, LANES)
        direct = math.prod(shape) == d_weight.size
        partials = d_weight.reshape(shape) if direct else self._pool.empty(shape)
        scratch = self._pool.empty((self._workers, dz.shape[2] + side - 1, span, LANES, LANES))
        self._launch(weight_gradient.across_channels, x, dz, pad, scratch, partials)
        if not direct:
            self._add_partials(partials, d_weight)

    def _gradient_across_lanes(self, x: Array, dz: Array, pad: int, d_weight: Array) -> None:
        _, side, _, c_in = d_weight.shape
        pixels = dz.shape[2] + side - 1
        band = min(x.shape[1], max(1, 512 // (pixels * c_in)))  # 32 KB, to stay in the first cache
        strips = _strips(x, dz, _TASKS // 2)
        partials = self._pool.empty((strips, *d_weight.shape))
        workers = min(self._workers, strips)
        scratch = self._pool.empty((workers, band, pixels, c_in, LANES))
        sums = self._pool.empty((workers, d_weight.size, LANES))
        self._launch(weight_gradient.across_lanes, x, dz, pad, scratch, sums, partials)
        self._add_partials(partials, d_weight)

    def _add_partials(self, partials: Array, total: Array) -> None:
        padded = partials[0].size != total.size
        rows = total.size // total.shape[-1] if padded else 1
        partials = partials.reshape(len(partials), rows, -1)
        self._launch(weight_gradient.add_partials, partials, total.reshape(rows, -1))

    def activate(self, z: Array, activation: str, norm: Norm | None) -> tuple[Array, Activated]:
        h = self._pool.empty(z.shape)
        at = Activated(z, activation, norm, self._pool.empty((len(z), 2, LANES)))
        self._launch(activation_kernels(activation).forward, *_unpacked(at), _flat(h))
        return h, at

    def activate_jvp(self, dz: Array, at: Activated) -> Array:
        dh = self._pool.empty(dz.shape)
        self._launch(activation_kernels(at.activation).jvp, *_unpacked(at), _flat(dz), _flat(dh))
        return dh

    def activate_back(self, dh: Array, at: Activated, d_norm: Norm | None) -> Array:
        dz = self._pool.empty(dh.shape)
        partials = self._pool.empty((2, len(dh), d_norm.gamma.size if d_norm else 0))
        backward = activation_kernels(at.activation).backward
        self._launch(backward, *_unpacked(at), _flat(dh), _flat(dz), partials)
        for shares, total in zip(partials, d_norm or (), strict=False):
            self._add_partials(shares, total)
        return dz

    def pool(self, x: Array) -> Array:
        return self.pool_jvp(x, x)

    def pool_jvp(self, dx: Array, x: Array) -> Array:
        packs, height, width, channels, _ = dx.shape
        dy = self._pool.empty((packs, height // 2, width // 2, channels, LANES))
        self._launch(pooling.pick, x, dx, dy)
        return dy

    def pool_back(self, dy: Array, x: Array) -> Array:
        dx = self._pool.empty((len(dy), *x.shape[1:]))
        self._launch(pooling.spread, x, dy, dx)
        return dx

    def add_scaled(self, y: Array, scale: float, x: Array) -> None:
        self._launch(training.add_scaled, y.reshape(-1), float(scale), x.reshape(-1))

    def cross_entropy(self, logits: Array, labels: Array, count: int) -> tuple[Array, Array]:
        scores, d_logits = self._pool.empty((len(logits), 2, LANES)), self._pool.empty(logits.shape)
        self._launch(training.cross_entropy, _flat(logits), labels, count, scores, _flat(d_logits))
        return scores, d_logits

    def hold_gain(
        self, x: Array, h: Array, dh: Array, weight: float, epsilon: float, relative: bool
    ) -> None:
        by_pack = (tensor.reshape(len(tensor), -1) for tensor in (x, h, dh))
        self._launch(training.hold_gain, *by_pack, weight, epsilon, relative)

    def update(
        self, rule: str, values: Array, gradient: Array, moments: Array, step: Array, lr: float
    ) -> None:
        self._launch(training.update_kernel(rule), values, gradient, moments, step, lr)

    def finish_step(self, scores: Array, count: int, losses: Array, step: Array) -> None:
        self._launch(training.finish_step, scores, count, losses, step)

    def squared_norms(self, tensor: Array) -> NDArray[np.float64]:
        norms = np.empty((len(tensor), LANES))
        reductions.squared_norms(_flat(tensor), norms)
        return norms

    def gram(self, tensor: Array) -> NDArray[np.float64]:
        packs, features, _ = _flat(tensor).shape
        scale, gram = np.empty(LANES, np.float32), np.empty((packs, packs, LANES))
        parts = min(_TASKS // 2, parts_of(features, 8 * packs))
        partials = self._pool.empty((parts, packs, packs, LANES))
        # An odd run keeps the packs' rows out of each other's cache sets.
        scratch = self._pool.empty((min(self._workers, parts), packs, 67, LANES))
        reductions.gram_scale(self.squared_norms(tensor), scale)
        reductions.gram_partials(_flat(tensor), scale, scratch, partials)
        reductions.gram_total(partials, scale, gram)
        return gram.transpose(2, 0, 1)


def _strips(x: Array, dz: Array, most: int) -> int:
    """How many partial gradients to make: each must sum enough pixels to be worth adding up."""
    pairs = parts_of(math.prod(dz.shape[:3]), 2 * _STRIP_PIXELS)
    return min(most, len(x) * int(x.shape[1]), 2 * pairs)


def _flat(tensor: Array) -> Array:
    return tensor.reshape(len(tensor), -1, tensor.shape[-1])


def _unpacked(at: Activated) -> tuple[Array, ...]:
    gamma, beta = at.norm or (NOTHING, NOTHING)
    return _flat(at.z), gamma.reshape(-1), beta.reshape(-1), at.moments


def _processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return named[1] if named else platform.machine()
