"""Layers, each with its forward pass, jvp and backward pass side by side.

`forward` returns the output and a memo of what the two derivatives need. `backward` also writes the
parameters' gradients if it is to `learn`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from critlab.core.devices.interface import Activated, Array, Device, Norm
from critlab.core.nn.parameters import Parameters

Shape = tuple[int, int, int]  # height, width, channels
# Is shown an affine layer, its input, and the gradient of its output.
AffineHook = Callable[["Affine", Array, Array], None]


class Module(Protocol):
    shape_in: Shape
    shape_out: Shape

    def forward(self, device: Device, x: Array) -> tuple[Array, Any]: ...

    def jvp(self, device: Device, dx: Array, memo: Any) -> Array: ...

    def backward(self, device: Device, dy: Array, memo: Any, learn: bool) -> Array: ...


class Affine:
    """W·x + b: a convolution, or with no `side`, a dense layer over all of its input."""

    def __init__(
        self,
        parameters: Parameters,
        name: str,
        shape: Shape,
        outputs: int,
        bias: bool,
        side: int | None = None,
        padded: bool = True,
    ) -> None:
        height, width, channels = self.shape_in = shape
        self.side, self.padded = side, padded
        self.reads_data = False  # if so, training needs no gradient of its input
        if side is None:
            self._seen_as, self.pad = (1, 1, math.prod(shape)), 0
            self.shape_out = (1, 1, outputs)
            shapes: Any = (outputs, *shape), (outputs, math.prod(shape))
        else:
            # An even kernel gets its extra padding below and to the right, as in PyTorch and Keras.
            self._seen_as, self.pad = shape, (side - 1) // 2 if padded else 0
            lost = 0 if padded else side - 1
            self.shape_out = (height - lost, width - lost, outputs)
            shapes = (outputs, side, side, channels), (outputs, channels, side, side)
        self._kernel_shape = (outputs, side or 1, side or 1, self._seen_as[2])
        self.weight = parameters.declare(f"{name}.weight", "weight", *shapes)
        self.bias = (
            parameters.declare(f"{name}.bias", "bias", (outputs,), (outputs,)) if bias else None
        )

    def _apply(self, device: Device, x: Array, bias: Array | None) -> Array:
        weight = self.weight.value.reshape(self._kernel_shape)
        return device.convolve(
            _viewed(x, self._seen_as), weight, bias, self.pad, self.shape_out[:2]
        )

    def forward(self, device: Device, x: Array) -> tuple[Array, Array]:
        return self._apply(device, x, self.bias.value if self.bias else None), x

    def jvp(self, device: Device, dx: Array, memo: Array) -> Array:
        return self._apply(device, dx, None)

    def backward(self, device: Device, dy: Array, memo: Array, learn: bool) -> Array:
        if learn:
            d_bias = self.bias.gradient if self.bias else None
            self.write_gradients(device, memo, dy, self.weight.gradient, d_bias)
            if self.reads_data:
                return None
        weight = self.weight.value.reshape(self._kernel_shape)
        return _viewed(device.convolve_back(dy, weight, self.pad, self._seen_as[:2]), self.shape_in)

    def write_gradients(
        self, device: Device, x: Array, dy: Array, d_weight: Array, d_bias: Array | None
    ) -> None:
        d_weight = d_weight.reshape(self._kernel_shape)
        device.convolve_gradient(_viewed(x, self._seen_as), dy, self.pad, d_weight, d_bias)


class Activate:
    """An activation, after LayerNorm over all of a sample's values if `normalised`."""

    def __init__(
        self,
        parameters: Parameters,
        name: str,
        shape: Shape,
        activation: str,
        normalised: bool,
        dense: bool,
    ) -> None:
        self.shape_in = self.shape_out = shape
        self.activation = activation
        self.reads_trunk = False  # if so, the skip still needs its input
        self.norm = None
        if normalised:
            height, width, channels = shape
            file_shape = (channels,) if dense else (channels, height, width)
            self.norm = (
                parameters.declare(f"{name}.norm.weight", "gamma", shape, file_shape),
                parameters.declare(f"{name}.norm.bias", "beta", shape, file_shape),
            )

    def forward(self, device: Device, x: Array) -> tuple[Array, Activated]:
        norm = Norm(*(p.value.reshape(-1) for p in self.norm)) if self.norm else None
        return device.activate(x, self.activation, norm)

    def jvp(self, device: Device, dx: Array, memo: Activated) -> Array:
        return device.activate_jvp(dx, memo, spent=not self.reads_trunk)

    def backward(self, device: Device, dy: Array, memo: Activated, learn: bool) -> Array:
        d_norm = Norm(*(p.gradient.reshape(-1) for p in self.norm)) if self.norm and learn else None
        return device.activate_back(dy, memo, d_norm)


class MaxPool:
    def __init__(self, shape: Shape) -> None:
        self.shape_in = shape
        self.shape_out = (shape[0] // 2, shape[1] // 2, shape[2])

    def forward(self, device: Device, x: Array) -> tuple[Array, Array]:
        return device.pool(x), x

    def jvp(self, device: Device, dx: Array, memo: Array) -> Array:
        return device.pool_jvp(dx, memo)

    def backward(self, device: Device, dy: Array, memo: Array, learn: bool) -> Array:
        return device.pool_back(dy, memo)


class Block:
    """Modules in a row, plus `skip` times the input. This is the layer that the probes measure."""

    def __init__(self, name: str, modules: Sequence[Module], skip: float = 0.0) -> None:
        self.name, self.modules, self.skip = name, modules, skip
        self.shape_in, self.shape_out = modules[0].shape_in, modules[-1].shape_out
        self.affine = next(module for module in modules if isinstance(module, Affine))
        if isinstance(modules[0], Activate):
            modules[0].reads_trunk = True

    def _with_skip(self, device: Device, branch: Array, trunk: Array) -> Array:
        if self.skip:
            device.add_scaled(branch, self.skip, trunk)
        return branch

    def forward(self, device: Device, x: Array) -> tuple[Array, list[Any]]:
        y, memos = x, []
        for module in self.modules:
            y, memo = module.forward(device, y)
            memos.append(memo)
        return self._with_skip(device, y, x), memos

    def jvp(self, device: Device, dx: Array, memo: list[Any]) -> Array:
        dy = dx
        for module, own in zip(self.modules, memo, strict=True):
            dy = module.jvp(device, dy, own)
        return self._with_skip(device, dy, dx)

    def backward(
        self,
        device: Device,
        dy: Array,
        memo: list[Any],
        learn: bool,
        on_affine: AffineHook | None = None,
    ) -> Array:
        dx = dy
        for module, own in zip(reversed(self.modules), reversed(memo), strict=True):
            if on_affine and module is self.affine:
                on_affine(self.affine, own, dx)
            dx = module.backward(device, dx, own, learn)
        return self._with_skip(device, dx, dy)


def _viewed(tensor: Array, shape: Shape) -> Array:
    return tensor.reshape(len(tensor), *shape, tensor.shape[-1])
