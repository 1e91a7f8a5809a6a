"""Training on batches too small to fill a vector's lanes with samples."""

from typing import Any

from critlab.core.devices.cpu import few_kernels
from critlab.core.devices.cpu.compile import parts_of
from critlab.core.devices.cpu.device import NOTHING, CpuDevice
from critlab.core.devices.interface import LANES, Activated, Array, Norm, Samples

Size = tuple[int, int]


class FewSamplesDevice(CpuDevice):
    """Serves training steps alone, on one-lane tensors: (samples, height, width, channels, 1).

    A convolution cuts each image into 16 patches, which fill the lanes of the usual kernels.
    """

    def _to_lanes(self, tensor: Array) -> Array:
        pack = self._pool.empty((1, *tensor.shape[1:-1], LANES))
        self._launch(few_kernels.transposed, _rows(tensor), pack.reshape(-1, LANES))
        return pack

    def _from_lanes(self, pack: Array, count: int) -> Array:
        tensor = self._pool.empty((count, *pack.shape[1:-1], 1))
        self._launch(few_kernels.transposed, pack.reshape(-1, LANES), _rows(tensor))
        return tensor

    def _to_patches(self, x: Array, pad: int, size: Size, side: int) -> Array:
        """The patches that a kernel of this side needs for an output of `size`."""
        patch = _patch(size)
        patches = self._pool.empty((len(x), *(n + side - 1 for n in patch), x.shape[3], LANES))
        self._launch(few_kernels.to_patches, x.reshape(x.shape[:-1]), pad, patch, patches)
        return patches

    def draw(
        self, samples: Samples, step: Array, seed: int, batch_size: int, count: int, epsilon: float
    ) -> tuple[Array, Array]:
        pack, labels = super().draw(samples, step, seed, batch_size, count, epsilon)
        return self._from_lanes(pack, count), labels

    def convolve(self, x: Array, weight: Array, bias: Array | None, pad: int, size: Size) -> Array:
        z = self._pool.empty((len(x), *size, len(weight), 1))
        if _is_dense(x, weight):
            bias = NOTHING if bias is None else bias
            self._launch(few_kernels.dense, _rows(x), _rows(weight), bias, _rows(z))
        else:
            patches = self._to_patches(x, pad, size, weight.shape[1])
            patches = super().convolve(patches, weight, bias, 0, _patch(size))
            self._launch(few_kernels.from_patches, patches, z.reshape(z.shape[:-1]))
        return z

    def convolve_back(self, dz: Array, weight: Array, pad: int, size: Size) -> Array:
        if not _is_dense(dz, weight):
            return super().convolve_back(dz, weight, pad, size)
        dx = self._pool.empty((len(dz), 1, 1, weight.shape[3], 1))
        self._launch(few_kernels.dense_back, _rows(dz), _rows(weight), _rows(dx))
        return dx

    def convolve_gradient(
        self, x: Array, dz: Array, pad: int, d_weight: Array, d_bias: Array | None
    ) -> None:
        if _is_dense(x, d_weight):
            self._launch(few_kernels.dense_gradient, _rows(x), _rows(dz), _rows(d_weight))
            if d_bias is not None:
                self._add_partials(_rows(dz), d_bias)
            return
        size = dz.shape[1:3]
        x, dz = self._to_patches(x, pad, size, d_weight.shape[1]), self._to_patches(dz, 0, size, 1)
        super().convolve_gradient(x, dz, 0, d_weight, d_bias)

    def activate(self, z: Array, activation: str, norm: Norm | None) -> tuple[Array, Activated]:
        """The memo's `z` is the norm's output, and its `moments` what the norm keeps."""
        kept: Any = None
        if norm:
            kept, y = (
                (self._pool.empty(_rows(z).shape), self._pool.empty((len(z),))),
                self._pool.empty(z.shape),
            )
            self._launch(few_kernels.normalise, _rows(z), *norm, *kept, _rows(y))
            z = y
        h, _ = super().activate(_as_one(z), activation, None)
        return h.reshape(z.shape), Activated(z, activation, norm, kept)

    def activate_back(self, dh: Array, at: Activated, d_norm: Norm | None) -> Array:
        bare = Activated(_as_one(at.z), at.activation, None, self._pool.empty((1, 2, LANES)))
        dy = super().activate_back(_as_one(dh), bare, None).reshape(dh.shape)
        if not (at.norm and d_norm):
            return dy
        dz = self._pool.empty(dh.shape)
        arguments = _rows(dy), at.norm.gamma, *at.moments, _rows(dz), *d_norm
        self._launch(few_kernels.normalise_back, *arguments)
        return dz

    def pool(self, x: Array) -> Array:
        return self._from_lanes(super().pool(self._to_lanes(x)), len(x))

    def pool_back(self, dy: Array, x: Array) -> Array:
        return self._from_lanes(super().pool_back(self._to_lanes(dy), self._to_lanes(x)), len(x))

    def cross_entropy(self, logits: Array, labels: Array, count: int) -> tuple[Array, Array]:
        scores, d_logits = super().cross_entropy(self._to_lanes(logits), labels, count)
        return scores, self._from_lanes(d_logits, count)


def _rows(array: Array) -> Array:
    return array.reshape(len(array), -1)


def _as_one(tensor: Array) -> Array:
    """As one pack, for kernels that walk whole vectors: a pool's buffers end on one."""
    return tensor.reshape(1, -1, 1)


def _patch(size: Size) -> Size:
    return parts_of(size[0], few_kernels.CUTS), parts_of(size[1], few_kernels.CUTS)


def _is_dense(tensor: Array, weight: Array) -> bool:
    return bool(tensor.shape[1:3] == weight.shape[1:3] == (1, 1))
