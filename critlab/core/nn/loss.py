"""Samples on a device, and the loss that goes with their kind of label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.core.devices.interface import Array, Device, Samples


def samples_on(device: Device, x: NDArray[np.float32], y: NDArray[Any]) -> Samples:
    """`y` is classes (N,), or a regression's targets (N, outputs)."""
    if y.ndim == 1:
        return Samples(device.share(x), device.share(y))
    return Samples(*map(device.share, (x, np.arange(len(y), dtype=np.int32), y)))


def scored(
    device: Device, samples: Samples, outputs: Array, labels: Array, count: int
) -> tuple[Array, Array]:
    """The scores of a batch that was taken from `samples`, and the gradient of its mean loss."""
    if samples.targets is None:
        return device.cross_entropy(outputs, labels, count)
    return device.squared_error(outputs, labels, samples.targets, count)
