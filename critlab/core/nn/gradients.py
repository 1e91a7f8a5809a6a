"""The sizes of each block's weight, gradient and update, measured without touching training."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.core.devices.interface import LANES, Array, Device, Samples, packs_for
from critlab.core.devices.maths import last_direction
from critlab.core.nn.layers import Affine
from critlab.core.nn.loss import scored
from critlab.core.nn.network import Network
from critlab.core.nn.parameters import Parameter


def gradient_norms(
    device: Device, network: Network, samples: Samples, count: int
) -> NDArray[np.float64]:
    """‖∂L/∂W‖ of each block's weight, for the mean loss L of the first `count` samples.

    Squares are summed in float64. A norm is not finite only if the gradient itself has overflowed.
    """
    count = min(count, len(samples.y))
    squares = []

    @functools.cache
    def scratch(size: int) -> Array:
        """Shared by weights of one size, and padded with zeros so that it passes for a tensor."""
        return device.zeros((1, 1, 1, math.ceil(size / LANES), LANES))

    def measure(affine: Affine, x: Array, dz: Array) -> None:
        padded = scratch(affine.weight.size)
        # With the bias, a GPU needs no other kernel than training does.
        d_bias = device.zeros(affine.bias.shape) if affine.bias else None
        affine.write_gradients(device, x, dz, padded.reshape(-1)[: affine.weight.size], d_bias)
        squares.append(device.squared_norms(padded).sum())

    x, labels = device.take(samples, 0, count)
    memos: list[Any] = []
    logits, features = network.head.forward(device, network.features(device, x, memos))
    _, d_logits = scored(device, samples, logits, labels, count)
    d_features = network.head.backward(device, d_logits, features, learn=False)
    network.backward(device, d_features, memos, learn=False, on_affine=measure)
    return np.sqrt(np.array(squares[::-1], np.float64))


def weight_norm(device: Device, flat: Array, weight: Parameter) -> float:
    """Of a weight's part of a vector that is laid out as the parameters are."""
    padded = flat[weight.offset : weight.offset + packs_for(weight.size) * LANES]
    return math.sqrt(device.squared_norms(padded.reshape(1, 1, 1, -1, LANES)).sum())


def relative_updates(
    device: Device, network: Network, moments: Array, steps: int, lr: float
) -> list[float]:
    """‖ΔW‖ / ‖W‖ of each block's weight in the last of `steps` steps, whose rate was `lr`."""
    config, updates = network.config, []
    for weight in (block.affine.weight for block in network.blocks):
        own = np.stack([device.download(weight.within(moments[row])) for row in range(2)])
        with np.errstate(all="ignore"):
            direction = last_direction(config.optimizer, own, steps).astype(np.float64)
            size = np.float64(weight_norm(device, network.parameters.values, weight))
            if decay := config.weight_decay:  # it shrank the weights as they were before the step
                direction += decay * device.download(weight.value)
                direction /= 1 - lr * decay
            updates.append(float(lr * np.sqrt(np.square(direction).sum()) / size))
    return updates
