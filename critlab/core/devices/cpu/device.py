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
    small_batches,
    training,
    weight_gradient,
)
from critlab.core.devices.cpu.activation import activation_kernels
from critlab.core.devices.cpu.compile import parts_of, thread_count
from critlab.core.devices.cpu.memory import aligned
from critlab.core.devices.cpu.runtime import Runtime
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
        self._runtime = Runtime()
        self._empty, self._launch = self._runtime.empty, self._runtime.launch
        self._few = 0  # the samples of a small batch, while its step is recorded
        threads = "1 thread" if self._workers == 1 else f"{self._workers} threads"
        self.description = f"{_processor_name()}, {threads}"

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

    def replayable(self, work: Callable[[], None], count: int | None = None) -> Callable[[], None]:
        def work_on_few() -> None:
            self._few = count or 0
            try:
                work()
            finally:
                self._few = 0

        return self._runtime.replayable(work_on_few if count and count <= _FEW_SAMPLES else work)

    def take(self, samples: Samples, start: int, count: int) -> tuple[Array, Array]:
        return self._gather(samples, np.arange(start, start + count), spare_packs=0)

    def draw(
        self, samples: Samples, step: Array, seed: int, batch_size: int, count: int, epsilon: float
    ) -> tuple[Array, Array]:
        rows = self._empty((count,), np.int64)
        self._launch(filling.choose, step, len(samples.y), batch_size, seed, rows)
        tensor, labels = self._gather(samples, rows, spare_packs=1 if epsilon else 0)
        if epsilon:
            self._launch(filling.add_perturbed, step, seed, epsilon, _flat(tensor), labels)
        return tensor, labels

    def _gather(self, samples: Samples, rows: Array, spare_packs: int) -> tuple[Array, Array]:
        packs = packs_for(len(rows))
        tensor = self._empty((packs + spare_packs, *samples.x.shape[1:], LANES))
        labels = self._empty((len(tensor), LANES), np.int32)
        table = samples.x.reshape(len(samples.x), -1)
        self._launch(filling.gather, table, samples.y, rows, _flat(tensor)[:packs], labels)
        return tensor, labels

    def rademacher(self, bits: NDArray[np.uint16]) -> Array:
        tensor = self._empty((*bits.shape, LANES))
        self._launch(filling.expand_signs, bits.reshape(len(bits), -1), _flat(tensor))
        return tensor

    def convolve(
        self, x: Array, weight: Array, bias: Array | None, pad: int, size: tuple[int, int]
    ) -> Array:
        z = self._empty((len(x), *size, len(weight), LANES))
        bias = NOTHING if bias is None else bias
        if not self._few:
            self._launch(convolution.convolve, x, weight, bias, pad, z)
        elif _is_dense(x, weight):
            rows = self._empty((self._few, len(weight)))
            self._launch(small_batches.dense, self._rows(x), _matrix(weight), bias, rows)
            self._launch(small_batches.transposed, rows, z.reshape(-1, LANES))
        else:
            patches = self._empty((self._few, *small_batches.patch_size(size), *z.shape[3:]))
            sources = self._patches(x, pad, size, weight.shape[1])
            self._launch(convolution.convolve, sources, weight, bias, 0, patches)
            in_z, in_patches = small_batches.patch_pixels(size, 0, size, 1, self._few)
            self._exchange(patches, in_patches, z, in_z)
        return z

    def _rows(self, x: Array) -> Array:
        rows = self._empty((self._few, x.size // LANES))
        self._launch(small_batches.transposed, x.reshape(-1, LANES), rows)
        return rows

    def _patches(self, x: Array, pad: int, size: tuple[int, int], side: int) -> Array:
        """The patches that a kernel of this side needs for an output of `size`."""
        shape = (self._few, *small_batches.patch_size(size, side), *x.shape[3:])
        patches = self._empty(shape)
        in_x, in_patches = small_batches.patch_pixels(x.shape[1:3], pad, size, side, self._few)
        self._exchange(x, in_x, patches, in_patches)
        return patches

    def _exchange(self, source: Array, reads: Array, target: Array, writes: Array) -> None:
        tiles = self._empty((len(reads), LANES, LANES))
        self._launch(small_batches.exchange, source, reads, target, writes, tiles)

    def convolve_back(self, dz: Array, weight: Array, pad: int, size: tuple[int, int]) -> Array:
        c_out, side, _, c_in = weight.shape
        if self._few and _is_dense(dz, weight):
            rows, dx = self._empty((self._few, c_in)), self._empty((1, 1, 1, c_in, LANES))
            self._launch(small_batches.dense_back, self._rows(dz), _matrix(weight), rows)
            self._launch(small_batches.transposed, rows, dx.reshape(-1, LANES))
            return dx
        flipped = self._empty((c_in, side * side, c_out))
        self._launch(convolution.flip, weight.reshape(c_out, -1, c_in), flipped)
        return self.convolve(
            dz, flipped.reshape(c_in, side, side, c_out), None, side - 1 - pad, size
        )

    def convolve_gradient(
        self, x: Array, dz: Array, pad: int, d_weight: Array, d_bias: Array | None
    ) -> None:
        _, side, _, c_in = d_weight.shape
        dense = _is_dense(x, d_weight)
        if self._few and not dense:
            size = dz.shape[1:3]
            x, dz, pad = self._patches(x, pad, size, side), self._patches(dz, 0, size, 1), 0
        if self._few and dense:
            self._launch(
                small_batches.dense_gradient, self._rows(x), self._rows(dz), _matrix(d_weight)
            )
        elif dense:
            # A dense layer's packs are summed over just as a row of pixels is.
            x, dz = (tensor.reshape(1, 1, len(tensor), -1, LANES) for tensor in (x, dz))
            self._gradient_across_channels(x, dz, pad, d_weight)
        elif c_in <= 12 or 16 < c_in <= 20:  # too few to fill vectors of channels
            self._gradient_across_lanes(x, dz, pad, d_weight)
        else:
            self._gradient_across_channels(x, dz, pad, d_weight)
        if d_bias is not None:
            partials = self._empty((len(dz), len(d_bias)))
            self._launch(weight_gradient.bias_partials, dz, partials)
            self._add_partials(partials, d_bias)

    def _gradient_across_channels(self, x: Array, dz: Array, pad: int, d_weight: Array) -> None:
        c_out, side, _, c_in = d_weight.shape
        vectors = parts_of(c_in, LANES)
        span = min(vectors, PRODUCT_COLUMNS) if side == 1 else 1
        strips = _strips(x, dz, parts_of(_TASKS, parts_of(vectors, span)))
        shape = (strips, c_out, side, side, vectors, LANES)
        direct = math.prod(shape) == d_weight.size
        partials = d_weight.reshape(shape) if direct else self._empty(shape)
        scratch = self._empty((self._workers, dz.shape[2] + side - 1, span, LANES, LANES))
        self._launch(weight_gradient.across_channels, x, dz, pad, scratch, partials)
        if not direct:
            self._add_partials(partials, d_weight)

    def _gradient_across_lanes(self, x: Array, dz: Array, pad: int, d_weight: Array) -> None:
        _, side, _, c_in = d_weight.shape
        pixels = dz.shape[2] + side - 1
        band = min(x.shape[1], max(1, 512 // (pixels * c_in)))  # 32 KB, to stay in the first cache
        strips = _strips(x, dz, _TASKS // 2)
        partials = self._empty((strips, *d_weight.shape))
        workers = min(self._workers, strips)
        scratch = self._empty((workers, band, pixels, c_in, LANES))
        sums = self._empty((workers, d_weight.size, LANES))
        self._launch(weight_gradient.across_lanes, x, dz, pad, scratch, sums, partials)
        self._add_partials(partials, d_weight)

    def _add_partials(self, partials: Array, total: Array) -> None:
        padded = partials[0].size != total.size
        rows = total.size // total.shape[-1] if padded else 1
        partials = partials.reshape(len(partials), rows, -1)
        self._launch(weight_gradient.add_partials, partials, total.reshape(rows, -1))

    def activate(self, z: Array, activation: str, norm: Norm | None) -> tuple[Array, Activated]:
        h = self._empty(z.shape)
        at = Activated(z, activation, norm, self._empty((len(z), 2, LANES)))
        self._launch(activation_kernels(activation).forward, *_unpacked(at), _flat(h))
        return h, at

    def activate_jvp(self, dz: Array, at: Activated) -> Array:
        dh = self._empty(dz.shape)
        self._launch(activation_kernels(at.activation).jvp, *_unpacked(at), _flat(dz), _flat(dh))
        return dh

    def activate_back(self, dh: Array, at: Activated, d_norm: Norm | None) -> Array:
        dz = self._empty(dh.shape)
        partials = self._empty((2, len(dh), d_norm.gamma.size if d_norm else 0))
        backward = activation_kernels(at.activation).backward
        self._launch(backward, *_unpacked(at), _flat(dh), _flat(dz), partials)
        if d_norm:
            self._add_partials(partials[0], d_norm.gamma)
            self._add_partials(partials[1], d_norm.beta)
        return dz

    def pool(self, x: Array) -> Array:
        return self.pool_jvp(x, x)

    def pool_jvp(self, dx: Array, x: Array) -> Array:
        packs, height, width, channels, _ = dx.shape
        dy = self._empty((packs, height // 2, width // 2, channels, LANES))
        self._launch(pooling.pick, x, dx, dy)
        return dy

    def pool_back(self, dy: Array, x: Array) -> Array:
        dx = self._empty((len(dy), *x.shape[1:]))
        self._launch(pooling.spread, x, dy, dx)
        return dx

    def add_scaled(self, y: Array, scale: float, x: Array) -> None:
        self._launch(training.add_scaled, y.reshape(-1), float(scale), x.reshape(-1))

    def cross_entropy(self, logits: Array, labels: Array, count: int) -> tuple[Array, Array]:
        scores, d_logits = self._empty((len(logits), 2, LANES)), self._empty(logits.shape)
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
        partials = self._empty((parts, packs, packs, LANES))
        # An odd run keeps the packs' rows out of each other's cache sets.
        scratch = self._empty((min(self._workers, parts), packs, 67, LANES))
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


def _matrix(weight: Array) -> Array:
    return weight.reshape(len(weight), -1)


def _is_dense(tensor: Array, weight: Array) -> bool:
    return bool(tensor.shape[1:3] == weight.shape[1:3] == (1, 1))


def _unpacked(at: Activated) -> tuple[Array, ...]:
    gamma, beta = at.norm or (NOTHING, NOTHING)
    return _flat(at.z), gamma.reshape(-1), beta.reshape(-1), at.moments


def _processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return named[1] if named else platform.machine()
