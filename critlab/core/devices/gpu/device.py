"""The primitives of `critlab.core.devices.interface` on a GPU: outputs, grids and launches."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from critlab.core.devices.gpu import activation as activations
from critlab.core.devices.gpu import (
    convolution,
    plancheck,
    pooling,
    reductions,
    training,
    weight_gradient,
)
from critlab.core.devices.gpu import samples as inputs
from critlab.core.devices.gpu.convolution import Geometry
from critlab.core.devices.gpu.kernel import GROUPS, SPAN, THREADS, Kernel, ceil_div
from critlab.core.devices.gpu.runtime import Runtime
from critlab.core.devices.interface import LANES, Activated, Array, Norm, Rates, Samples, packs_for

_MANY_PACKS = 48
_PART_FEATURES = 4096  # that one CTA sums for a squared norm


def _features(tensor: Array) -> int:
    return int(math.prod(tensor.shape[1:-1]))


class GpuDevice:
    """Where a kernel has no use for an argument, it is given some other array in its place."""

    kind = "gpu"
    chunk_bytes = 256 << 20  # launches cost more than cache misses; a run may have to lower it

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.description, self.index = runtime.name, runtime.index
        self._empty, self._launch = runtime.empty, runtime.launch

    @property
    def kept_bytes(self) -> int:
        return self.chunk_bytes

    def upload(self, host: NDArray[Any]) -> Array:
        array = self._empty(host.shape, host.dtype)
        self.write(array, host)
        return array

    def share(self, host: NDArray[Any]) -> Array:
        return self.upload(host)

    def download(self, array: Array) -> NDArray[Any]:
        host: NDArray[Any] = array.get()
        return host

    def write(self, array: Array, host: NDArray[Any]) -> None:
        array.set(np.asarray(np.broadcast_to(host, array.shape), array.dtype, order="C"))

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return self.runtime.cupy.zeros(shape, dtype)

    def free_bytes(self) -> int:
        return self.runtime.free_bytes()

    def replayable(self, work: Callable[[], None], count: int | None = None) -> Callable[[], None]:
        return self.runtime.replayable(work)

    def compile_ahead(self, work: Callable[[], object]) -> None:
        plancheck.require_right(self, self.runtime.compile_ahead(work))

    def take(self, samples: Samples, start: int, count: int) -> tuple[Array, Array]:
        return self._gather(inputs.take, samples, packs_for(count), count, int(start))

    def draw(
        self, samples: Samples, step: Array, seed: int, batch_size: int, count: int, epsilon: float
    ) -> tuple[Array, Array]:
        packs = packs_for(count) + (1 if epsilon else 0)
        order = (step, len(samples.x), batch_size, seed, np.float32(epsilon))
        return self._gather(inputs.draw, samples, packs, count, *order)

    def _gather(
        self, kernel: Kernel, samples: Samples, packs: int, count: int, *which: Any
    ) -> tuple[Array, Array]:
        out = self._empty((packs, *samples.x.shape[1:], LANES))
        labels = self._empty((packs, LANES), np.int32)
        features = _features(out)
        ctas = packs * ceil_div(features, SPAN)
        self._launch(kernel, ctas, samples.x, samples.y, out, labels, features, count, *which)
        return out, labels

    def rademacher(self, bits: NDArray[np.uint16]) -> Array:
        out = self._empty((*bits.shape, LANES))
        self._launch(
            inputs.rademacher, ceil_div(out.size, THREADS), self.upload(bits), out, out.size
        )
        return out

    def convolve(
        self, x: Array, weight: Array, bias: Array | None, pad: int, size: tuple[int, int]
    ) -> Array:
        shape = Geometry(x.shape[1:4], (*size, weight.shape[0]), weight.shape[1], pad)
        return self._convolve(x, weight, bias, shape, back=False)

    def convolve_back(self, dz: Array, weight: Array, pad: int, size: tuple[int, int]) -> Array:
        _, side, _, channels = weight.shape
        shape = Geometry(dz.shape[1:4], (*size, channels), side, side - 1 - pad)
        return self._convolve(dz, weight, None, shape, back=True)

    def _convolve(
        self, x: Array, weight: Array, bias: Array | None, shape: Geometry, back: bool
    ) -> Array:
        packs = len(x)
        out = self._empty((packs, *shape.target, LANES))
        # Outside a step, packs come in chunks that fit the free memory, which must change no bit.
        many_packs = packs >= _MANY_PACKS or self.runtime.step is None
        tiling = convolution.choose_tiling(shape, many_packs, self.runtime.multiprocessors)
        self._launch(
            convolution.convolve(shape, tiling, back),
            convolution.count_ctas(shape, tiling, packs),
            *(x, weight, weight if bias is None else bias, out),
            packs * shape.target[0] * shape.target[1],
            int(bias is not None),
        )
        return out

    def convolve_gradient(
        self, x: Array, dz: Array, pad: int, d_weight: Array, d_bias: Array | None
    ) -> None:
        shape = Geometry(x.shape[1:4], dz.shape[1:4], d_weight.shape[1], pad)
        biased = d_bias is not None
        tiling = weight_gradient.choose_tiling(
            len(d_weight), math.prod(d_weight.shape[1:]) + biased
        )
        sites = math.prod(dz.shape[:3])
        part_sites = weight_gradient.sites_per_part(tiling, sites, self.runtime.multiprocessors)
        parts = ceil_div(sites, part_sites)
        gradients = (d_weight, d_bias if biased else d_weight)
        sizes = (d_weight.size, len(d_weight))
        ctas = parts * tiling.row_tiles * tiling.column_tiles
        kernel = weight_gradient.weight_gradient(shape, tiling, biased)
        with self.runtime.on_branch(x, dz):  # nothing needs these gradients before the update
            targets = gradients if parts == 1 else [self._empty((parts, size)) for size in sizes]
            self._launch(kernel, ctas, x, dz, *targets, sites, part_sites)
            if parts > 1:
                counts = (sizes[0], sizes[1] if biased else 0)
                ctas = ceil_div(sum(counts), LANES)
                self._launch(weight_gradient.add_parts, ctas, *targets, *gradients, parts, *counts)

    def gradient_scratch(self, weight: tuple[int, ...], sites: int) -> int:
        """The bytes that `convolve_gradient` takes for a weight of this shape."""
        size = math.prod(weight)
        tiling = weight_gradient.choose_tiling(weight[0], size // weight[0])
        part_sites = weight_gradient.sites_per_part(tiling, sites, self.runtime.multiprocessors)
        return 4 * size * ceil_div(sites, part_sites) if sites > part_sites else 0

    def activate(self, z: Array, activation: str, norm: Norm | None) -> tuple[Array, Activated]:
        packs, features = len(z), _features(z)
        layout, parts, length = activations.partition(features, norm is not None)
        ctas, sizes = packs * parts * LANES // layout.lanes, (features, parts, length)
        h, moments, sums = self._empty(z.shape), self._empty((packs, 2, LANES)), z
        if norm and layout != activations.WHOLE:
            sums = self._empty((packs, parts, 2, LANES))
            self._launch(activations.part_moments(layout), ctas, z, sums, *sizes)
        kernel = activations.activate(layout, activation, norm is not None)
        self._launch(kernel, ctas, z, *(norm or (z, z)), sums, h, moments, *sizes)
        return h, Activated(z, activation, norm, moments)

    def activate_jvp(self, dz: Array, at: Activated, spent: bool = False) -> Array:
        return self._differentiate(dz, at, None, back=False)

    def activate_back(self, dh: Array, at: Activated, d_norm: Norm | None) -> Array:
        return self._differentiate(dh, at, d_norm, back=at.norm is not None)

    def _differentiate(
        self, change: Array, at: Activated, d_norm: Norm | None, back: bool
    ) -> Array:
        packs, features = len(change), _features(change)
        layout, parts, length = activations.partition(features, at.norm is not None)
        ctas, sizes = packs * parts * LANES // layout.lanes, (len(at.z), features, parts, length)
        given = (change, at.z, *(at.norm or (at.z, at.z)), at.moments)
        out, sums = self._empty(change.shape), change
        if at.norm and layout != activations.WHOLE:
            sums = self._empty((packs, parts, 2, LANES))
            kernel = activations.part_projections(layout, at.activation, back)
            self._launch(kernel, ctas, *given, sums, *sizes)
        self._launch(
            activations.differentiate(layout, at.activation, at.norm is not None, back),
            ctas + (ceil_div(features, layout.groups) if d_norm else 0),
            *(*given, sums, out, *(d_norm or (out, out)), packs, *sizes),
        )
        return out

    def pool(self, x: Array) -> Array:
        return self.pool_jvp(x, x)

    def pool_jvp(self, dx: Array, x: Array) -> Array:
        return self._pool(pooling.pool, dx, x, (x.shape[1] // 2, x.shape[2] // 2))

    def pool_back(self, dy: Array, x: Array) -> Array:
        return self._pool(pooling.pool_back, dy, x, x.shape[1:3])

    def _pool(self, kernel: Kernel, change: Array, x: Array, size: tuple[int, int]) -> Array:
        out = self._empty((len(change), *size, *x.shape[3:]))
        rows = out.size // LANES
        self._launch(kernel, ceil_div(rows, GROUPS), change, x, out, rows, *x.shape[:4])
        return out

    def add_scaled(self, y: Array, scale: float, x: Array) -> None:
        ctas = ceil_div(y.size, THREADS)
        self._launch(training.add_scaled, ctas, y, x, np.float32(scale), y.size)

    def cross_entropy(self, logits: Array, labels: Array, count: int) -> tuple[Array, Array]:
        return self._loss(training.cross_entropy, logits, count, labels)

    def squared_error(
        self, outputs: Array, labels: Array, targets: Array, count: int
    ) -> tuple[Array, Array]:
        return self._loss(training.mean_squared_error, outputs, count, labels, targets)

    def _loss(
        self, kernel: Kernel, outputs: Array, count: int, *truth: Array
    ) -> tuple[Array, Array]:
        results = self._empty((len(outputs), 2, LANES)), self._empty(outputs.shape)
        self._launch(kernel, len(outputs), outputs, *truth, *results, _features(outputs), count)
        return results

    def hold_gain(
        self, x: Array, h: Array, dh: Array, weight: float, epsilon: float, relative: bool
    ) -> None:
        size = h.size // len(h)
        sizes = (x.size // len(x), size, h.size - size)
        sums = self._empty((3, training.HOLD_PARTS), np.float64)
        self._launch(training.hold_sums, training.HOLD_PARTS, x, h, sums, *sizes)
        settings = (np.float32(weight), np.float32(epsilon), int(relative))
        self._launch(training.hold_gain, ceil_div(size, THREADS), h, dh, sums, *sizes, *settings)

    def update(
        self, rule: str, values: Array, gradient: Array, moments: Array, step: Array, rates: Rates
    ) -> None:
        self.runtime.join()
        ctas = ceil_div(values.size, training.UPDATE_RUN * THREADS)
        has_decay, by_step = rates.decays is not None, rates.by_step
        arrays = values, gradient, moments, step, by_step, rates.decays if has_decay else values
        self._launch(training.update(rule, has_decay), ctas, *arrays, len(by_step), values.size)

    def finish_step(self, scores: Array, count: int, losses: Array, step: Array) -> None:
        self._launch(training.finish_step, 1, scores, losses, step, len(scores), count, len(losses))

    def squared_norms(self, tensor: Array) -> NDArray[np.float64]:
        packs, features = len(tensor), _features(tensor)
        parts = ceil_div(features, _PART_FEATURES)
        length = ceil_div(features, parts)
        out = self._empty((packs, parts, LANES), np.float64)
        self._launch(reductions.squared_norms, packs * parts, tensor, out, features, parts, length)
        norms: NDArray[np.float64] = self.download(out).sum(axis=1)
        return norms

    def gram(self, tensor: Array) -> NDArray[np.float64]:
        packs = len(tensor)
        out = self._empty((LANES, packs, packs), np.float64)
        ctas = ceil_div(packs, reductions.GRAM_TILE) ** 2
        self._launch(reductions.gram, ctas, tensor, out, _features(tensor), packs)
        return self.download(out)
