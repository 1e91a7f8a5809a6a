"""A built-in network as a Keras model with the same logits, made of stock layers only."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from critlab.activations import NORM_EPSILON, leaky_relu
from critlab.core.nn.layers import Activate, Affine, Module
from critlab.core.nn.network import Network
from critlab.core.nn.parameters import Parameter
from critlab.models.keras.file import import_keras

Weights = Mapping[str, NDArray[Any]]


def write_keras(network: Network, weights: Weights, file: BinaryIO) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "network.keras")  # Keras writes only to such a name
        to_keras(network, weights).save(path)
        with path.open("rb") as saved:
            shutil.copyfileobj(saved, file)


def to_keras(network: Network, weights: Weights) -> Any:
    """`weights` are a weights file's arrays. It takes images channels last, and tables flat."""
    builder = _Builder(weights)
    keras, layers = builder.keras, builder.keras.layers
    is_table = network.shape[:2] == (1, 1) and network.blocks[0].affine.side is None
    signal = inputs = keras.Input(network.shape[2:] if is_table else network.shape, name="input")
    for block in network.blocks:
        trunk = signal
        for module in block.modules:
            signal = builder.apply(module, signal, block.name)
        if block.skip:
            trunk = layers.Rescaling(block.skip, name=f"{block.name}_skip")(trunk)
            signal = layers.Add(name=f"{block.name}_add")([trunk, signal])
    return keras.Model(inputs, builder.apply(network.head, signal, "head"), name="critlab")


class _Builder:
    def __init__(self, weights: Weights) -> None:
        self.keras, self._weights = import_keras(), weights
        self._layers = self.keras.layers

    def apply(self, module: Module, signal: Any, name: str) -> Any:
        if isinstance(module, Affine):
            return self._affine(module, signal, name)
        if isinstance(module, Activate):
            return self._activate(module, signal, name)
        return self._layers.MaxPooling2D(name=f"{name}_pool")(signal)

    def _affine(self, affine: Affine, signal: Any, name: str) -> Any:
        outputs, shared = affine.shape_out[2], {"use_bias": bool(affine.bias), "name": name}
        if affine.side:
            padding = "same" if affine.padded else "valid"
            layer = self._layers.Conv2D(outputs, affine.side, padding=padding, **shared)
        else:
            layer = self._layers.Dense(outputs, **shared)
            if len(signal.shape) > 2:
                signal = self._layers.Flatten(name=f"{name}_flatten")(signal)
        parameters = [affine.weight, affine.bias] if affine.bias else [affine.weight]
        return self._filled(layer, signal, parameters)

    def _activate(self, activate: Activate, signal: Any, name: str) -> Any:
        if activate.norm:
            axes = list(range(1, len(signal.shape)))
            norm = self._layers.LayerNormalization(axes, NORM_EPSILON, name=f"{name}_norm")
            signal = self._filled(norm, signal, list(activate.norm))
        kind = activate.activation
        if kind == "erf":
            return self.keras.ops.erf(signal)
        if kind == "leaky_relu":
            _, slope = leaky_relu(-1.0, float)
            return self._layers.LeakyReLU(slope, name=f"{name}_{kind}")(signal)
        return self._layers.Activation(kind, name=f"{name}_{kind}")(signal)

    def _filled(self, layer: Any, signal: Any, parameters: list[Parameter]) -> Any:
        result = layer(signal)
        for variable, parameter in zip(layer.weights, parameters, strict=True):
            values = parameter.from_file(self._weights[parameter.name])
            values = np.moveaxis(values, 0, -1) if parameter.role == "weight" else values
            variable.assign(values.reshape(variable.shape))
        return result
