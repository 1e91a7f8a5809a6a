"""The narrow set of primitives that a device supplies. Layers and probes are written over it.

A *tensor* is a float32 array shaped (packs, height, width, channels, LANES): sample `n` lives in
pack `n // LANES`, lane `n % LANES`, so one SIMD vector holds the same value of 16 samples. Its
*features* are its height · width · channels values per sample. A dense layer is a 1×1 convolution
of a 1×1 image. Weights are shaped (out channels, kernel, kernel, in channels).

Tangents and cotangents may have more packs than the forward pass that they belong to: their pack
`p` belongs to its pack `p % packs`. So many probes of the same inputs are only more packs.

Every sum is taken in a fixed order, so the same call always gives the same bits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

LANES = 16

# A C-ordered NumPy or CuPy array. Code outside a device only reshapes it and slices its first axis.
Array: TypeAlias = Any


def packs_for(samples: int) -> int:
    return -(-samples // LANES)


class Norm(NamedTuple):
    """LayerNorm's scale and shift, one of each per feature, or their gradients."""

    gamma: Array
    beta: Array


class Activated(NamedTuple):
    """What `activate` was given and found, kept for its derivatives."""

    z: Array
    activation: str
    norm: Norm | None
    moments: Array  # (packs, 2, LANES): mean and 1/deviation of z; unset without a norm


class Samples(NamedTuple):
    """Labelled samples on the device."""

    x: Array  # float32 (N, height, width, channels)
    y: Array  # int32 (N,): each one's class, or its row of `targets`
    targets: Array = None  # float32 (N, outputs), for a regression


class Rates(NamedTuple):
    """How far an update goes. They are arrays, so that a replayed step can follow a schedule."""

    by_step: Array  # float32: step k has `by_step[k % len(by_step)]`
    decays: Array = None  # float32: the weight decay of each LANES values, if there is any


class Device(Protocol):
    kind: str  # "cpu" or "gpu"
    index: int  # among those of its kind
    description: str  # the processor's name, for people
    chunk_bytes: int  # the tensor size at which work that can be chunked runs best

    @property
    def kept_bytes(self) -> int:
        """How much of a forward pass a chunk may keep for its derivatives."""

    # Memory and control

    def upload(self, host: NDArray[Any]) -> Array:
        """A device copy of `host`."""

    def share(self, host: NDArray[Any]) -> Array:
        """`host` on the device, with no copy if it can be avoided. Writes may reach `host`."""

    def download(self, array: Array) -> NDArray[Any]:
        """A host copy of `array`. Waits for the kernels that write it."""

    def write(self, array: Array, host: NDArray[Any]) -> None:
        """Overwrite `array` in place."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array: ...

    def free_bytes(self) -> int:
        """Memory that a run can still take. Running out raises MemoryError."""

    def replayable(self, work: Callable[[], None], count: int | None = None) -> Callable[[], None]:
        """A faster way to do `work` again and again: each call of the result does it once.

        `work` launches the same kernels on the same arrays each time, and moves no data to or
        from the host. Tensors that it allocates are its own temporaries. If `count` is given,
        it draws only that many samples, and a device may give its tensors one lane, and a pack
        for each sample.
        """

    def compile_ahead(self, work: Callable[[], object]) -> None:
        """Compile together the kernels that `work` needs, if that is quicker than one by one.

        `work` may be called, with no kernel launched.
        """

    # Samples

    def take(self, samples: Samples, start: int, count: int) -> tuple[Array, Array]:
        """Consecutive samples as a tensor and int32 labels (packs, LANES).

        Lanes past `count` repeat the last sample, with the label -1.
        """

    def draw(
        self, samples: Samples, step: Array, seed: int, batch_size: int, count: int, epsilon: float
    ) -> tuple[Array, Array]:
        """Like `take`, the `count` samples of the batch of training step `step[0]` (int64).

        Sample `i` is `maths.batch_sample(i, step[0], N, batch_size, seed)`. If `epsilon` is not 0
        there is one more pack, for a finite difference and labelled -1: the first again, with
        `epsilon` times `maths.rademacher_sign(feature · LANES + lane, step[0], seed)` added.
        """

    def rademacher(self, bits: NDArray[np.uint16]) -> Array:
        """±1 from host words (packs, height, width, channels): +1 where a lane's bit is set."""

    # Layers

    def convolve(
        self, x: Array, weight: Array, bias: Array | None, pad: int, size: tuple[int, int]
    ) -> Array:
        """Cross-correlate, with `pad` zeros above and left of `x`, to an output of `size`."""

    def convolve_back(self, dz: Array, weight: Array, pad: int, size: tuple[int, int]) -> Array:
        """The gradient of `convolve`'s input, which has `size`."""

    def convolve_gradient(
        self, x: Array, dz: Array, pad: int, d_weight: Array, d_bias: Array | None
    ) -> None:
        """Overwrite the gradients of `convolve`'s weight and bias.

        In replayable work that may go on until the next `update`. Until then nothing may use these
        gradients, or change `x` or `dz`. They must be parts of that update's `gradient`, and it may
        use them without ever writing them there.
        """

    def activate(self, z: Array, activation: str, norm: Norm | None) -> tuple[Array, Activated]:
        """activation(norm(z)), normalised over each sample's features.

        A variance that overflows gives NaN, not zeros.
        """

    def activate_jvp(self, dz: Array, at: Activated, spent: bool = False) -> Array:
        """If `dz` is `spent`, the result may take its place."""

    def activate_back(self, dh: Array, at: Activated, d_norm: Norm | None) -> Array:
        """The gradient of `z`, which may take the place of `dh`.

        Overwrites `d_norm`, if given, with the norm's gradients.
        """

    def pool(self, x: Array) -> Array:
        """2×2 max-pooling that drops an odd last row or column. The first of equals wins."""

    def pool_jvp(self, dx: Array, x: Array) -> Array: ...

    def pool_back(self, dy: Array, x: Array) -> Array: ...

    def add_scaled(self, y: Array, scale: float, x: Array) -> None:
        """y += scale · x."""

    # Training

    def cross_entropy(self, logits: Array, labels: Array, count: int) -> tuple[Array, Array]:
        """Scores and the gradient of the softmax loss averaged over `count` samples.

        Scores are float32 (packs, 2, LANES): each sample's loss, and 1 if its first largest logit
        is its label's. Samples labelled -1 score 0 and have no gradient.
        """

    def squared_error(
        self, outputs: Array, labels: Array, targets: Array, count: int
    ) -> tuple[Array, Array]:
        """As `cross_entropy`, for the mean of (outputs - targets[label])². No sample scores 1."""

    def hold_gain(
        self, x: Array, h: Array, dh: Array, weight: float, epsilon: float, relative: bool
    ) -> None:
        """Add to `dh` the gradient of weight · ln²(g), for a batch drawn with `epsilon`.

        g = mean((h[-1] - h[0])²) / epsilon², times mean(x[0]²) / mean(h[0]²) if `relative`.
        `maths.hold_coefficients` turns those means into the gradient.
        """

    def update(
        self, rule: str, values: Array, gradient: Array, moments: Array, step: Array, rates: Rates
    ) -> None:
        """Apply `maths.decayed` and `maths.UPDATE_RULES[rule]` for step `step[0]`, counted from 0.

        `values` and `gradient` are flat, with a length that is a multiple of LANES; `moments` is
        two such rows.
        """

    def finish_step(self, scores: Array, count: int, losses: Array, step: Array) -> None:
        """Store the mean loss in `losses[step[0] % len(losses)]`, then add 1 to `step[0]`."""

    # Probes

    def squared_norms(self, tensor: Array) -> NDArray[np.float64]:
        """Each sample's sum of squares in float64, on the host, shaped (packs, LANES)."""

    def gram(self, tensor: Array) -> NDArray[np.float64]:
        """For each lane, the inner products of its samples: (LANES, packs, packs), on the host.

        Right for any finite tensor, even one whose squares are outside float32's range.
        """
