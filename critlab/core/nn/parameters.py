"""A network's parameters, kept in one flat vector so that an update is a single kernel."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from critlab.core.devices.interface import LANES, Array, Device, packs_for

Role = Literal["weight", "bias", "gamma", "beta"]


@dataclass(eq=False)
class Parameter:
    """One tensor. The kernels keep channels last; the weights file has PyTorch's order."""

    name: str
    role: Role
    shape: tuple[int, ...]  # a weight's is (out, height, width, in) even for a dense layer
    file_shape: tuple[int, ...]
    offset: int
    value: Array = None
    gradient: Array = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def within(self, flat: Array) -> Array:
        return flat[self.offset : self.offset + self.size].reshape(self.shape)

    def to_file(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.ndim > 1:
            array = np.moveaxis(array, -1, -3)
        return array.reshape(self.file_shape)

    def from_file(self, array: NDArray[Any]) -> NDArray[Any]:
        if len(self.shape) == 1:
            return array
        *outer, height, width, channels = self.shape
        return np.moveaxis(array.reshape(*outer, channels, height, width), -3, -1)


class Parameters:
    """Layers declare theirs first, so that a run's size is known before any memory is taken."""

    def __init__(self) -> None:
        self.by_name: dict[str, Parameter] = {}
        self.size = 0
        self.values: Array = None
        self.gradient: Array = None

    def declare(
        self, name: str, role: Role, shape: tuple[int, ...], file_shape: tuple[int, ...]
    ) -> Parameter:
        parameter = self.by_name[name] = Parameter(name, role, shape, file_shape, self.size)
        self.size += math.ceil(parameter.size / LANES) * LANES  # each starts a whole vector
        return parameter

    def place(self, device: Device, flat: NDArray[np.float32], trainable: bool) -> None:
        """Takes `flat` over."""
        self.values = device.upload(flat) if trainable else device.share(flat)
        self.gradient = device.zeros(flat.shape) if trainable else None
        for parameter in self.by_name.values():
            parameter.value = parameter.within(self.values)
            parameter.gradient = parameter.within(self.gradient) if trainable else None

    def decays(self, decay: float) -> NDArray[np.float32]:
        """For each vector of the values. Biases and norms have none."""
        decays = np.zeros(self.size // LANES, np.float32)
        for each in self.by_name.values():
            if each.role == "weight":
                decays[each.offset // LANES :][: packs_for(each.size)] = decay
        return decays

    def named(self, flat: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
        """A host vector as the arrays of a weights file."""
        return {name: p.to_file(p.within(flat)) for name, p in self.by_name.items()}

    def fill(self, flat: NDArray[np.float32], arrays: dict[str, NDArray[Any]]) -> None:
        """Write the arrays of a weights file into a host vector."""
        for name, array in arrays.items():
            parameter = self.by_name[name]
            parameter.within(flat)[...] = parameter.from_file(array)
