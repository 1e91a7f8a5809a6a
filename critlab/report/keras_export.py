"""A built-in network as a Keras model with the same outputs, made of stock layers only."""

import math
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from critlab.activations import NORM_EPSILON, leaky_relu
from critlab.core.nn.layers import Activate, Affine, Module, Shape
from critlab.core.nn.network import Network
from critlab.core.nn.parameters import Parameter
from critlab.core.nn.weights import INPUT, OUTPUT
from critlab.data.resize import area_mean
from critlab.models.keras.file import import_keras

Weights = Mapping[str, NDArray[Any]]

_CHANNELS_LAST = {"data_format": "channels_last"}  # whatever the user's keras.json says


def write_keras(model: Any, file: BinaryIO) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "network.keras")  # Keras writes only to such a name
        model.save(path)
        with path.open("rb") as saved:
            shutil.copyfileobj(saved, file)


def to_keras(
    network: Network, weights: Weights, image: Shape | None = None, flat: bool = False
) -> Any:
    """`weights` are a weights file's arrays. Where they say how inputs are scaled, so does it.

    It takes a table's rows, or images of the shape `image`: channels last, or if `flat` as rows.
    """
    builder = _Builder(weights)
    keras, layers = builder.keras, builder.keras.layers
    shape, is_table = image or network.shape, network.shape[:2] == (1, 1)
    inputs = keras.Input((math.prod(shape),) if is_table or flat else shape, name="input")
    signal = builder.scaled(inputs) if f"{INPUT}scale" in weights else inputs
    if flat or (is_table and network.blocks[0].affine.side):
        signal = layers.Reshape(shape, name="input_image")(signal)
    if shape != network.shape:
        signal = builder.resized(signal, network.shape[0])
    for block in network.blocks:
        trunk = signal
        for module in block.modules:
            signal = builder.apply(module, signal, block.name)
        if block.skip:
            trunk = layers.Rescaling(block.skip, name=f"{block.name}_skip")(trunk)
            signal = layers.Add(name=f"{block.name}_add")([trunk, signal])
    signal = builder.apply(network.head, signal, "head")
    outputs = builder.in_file_units(signal) if f"{OUTPUT}scale" in weights else signal
    return keras.Model(inputs, outputs, name="critlab")


class _Builder:
    def __init__(self, weights: Weights) -> None:
        self.keras, self._weights = import_keras(), weights
        self._layers = self.keras.layers

    def scaled(self, signal: Any) -> Any:
        offset, scale = self._weights[f"{INPUT}offset"], self._weights[f"{INPUT}scale"]
        ops = self.keras.ops
        if (fill := self._weights.get(f"{INPUT}fill")) is not None:
            signal = ops.where(ops.isnan(signal), ops.convert_to_tensor(fill, "float32"), signal)
        # In two steps: scaling first would round away the differences between large values.
        signal = self._layers.Rescaling(1.0, (-offset).tolist(), name="input_shift")(signal)
        # Rescaling would take the axis of several factors from keras.json.
        return ops.multiply(signal, ops.convert_to_tensor(1 / scale, "float32"))

    def in_file_units(self, signal: Any) -> Any:
        ops = self.keras.ops
        scale, offset = (
            ops.convert_to_tensor(self._weights[OUTPUT + name], "float32")
            for name in ("scale", "offset")
        )
        return ops.add(ops.multiply(signal, scale), offset)

    def resized(self, signal: Any, side: int) -> Any:
        """The area mean of --grid, as one fixed matrix for the rows and one for the columns."""
        for axis, equation in ((1, "bhwc,hs->bswc"), (2, "bhwc,ws->bhsc")):
            length, shape = signal.shape[axis], list(signal.shape[1:])
            shape[axis - 1] = side
            layer = self._layers.EinsumDense(
                equation, shape, trainable=False, name=f"input_grid{axis}"
            )
            signal = layer(signal)
            layer.set_weights([area_mean(np.eye(length)[:, :, None, None], side, 1)[:, :, 0, 0]])
        return signal

    def apply(self, module: Module, signal: Any, name: str) -> Any:
        if isinstance(module, Affine):
            return self._affine(module, signal, name)
        if isinstance(module, Activate):
            return self._activate(module, signal, name)
        return self._layers.MaxPooling2D(**_CHANNELS_LAST, name=f"{name}_pool")(signal)

    def _affine(self, affine: Affine, signal: Any, name: str) -> Any:
        outputs, shared = affine.shape_out[2], {"use_bias": bool(affine.bias), "name": name}
        if affine.side:
            padding = "same" if affine.padded else "valid"
            layer = self._layers.Conv2D(
                outputs, affine.side, padding=padding, **_CHANNELS_LAST, **shared
            )
        else:
            layer = self._layers.Dense(outputs, **shared)
            if len(signal.shape) > 2:
                signal = self._layers.Flatten(**_CHANNELS_LAST, name=f"{name}_flatten")(signal)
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
