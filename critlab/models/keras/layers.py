"""A Keras model's layers, for giving them a new start."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from critlab.models.keras.adapter import KerasAdapter
from critlab.models.keras.flow import _is_built_in, has_channels_first, named_layers
from critlab.models.keras.state import replaced, tracing
from critlab.models.layers import Layer, Matrix, Stored, Use, Values, Visitor, row_blocks
from critlab.models.tracing.dataflow import NORMALISES

_GATES: dict[int, tuple[Use, ...]] = {
    4: ("gate", "carry", "candidate", "gate"),
    3: ("carry", "gate", "candidate"),
    1: ("candidate",),
}


class KerasLayers:
    def __init__(self, adapter: KerasAdapter) -> None:
        self._adapter, model = adapter, adapter.model
        with adapter.held():
            self.flow, result = adapter.traced()
        assert result is not None, "the model has a plan"
        self.result, self.channels_first = result, has_channels_first(model)
        self._stored: dict[int, Stored] = {}
        named = {id(layer): (name, layer) for name, layer in named_layers(model)}
        found = ((source, self._layer(name, source)) for name, source in named.values())
        self._sources = [(source, layer) for source, layer in found if layer]
        self.layers = [layer for _, layer in self._sources]

    def visit(self, visitor: Visitor) -> None:
        adapter = self._adapter
        seed, *inputs = adapter.arguments(range(adapter.count))
        with adapter.held(), tracing(adapter.model, seed), contextlib.ExitStack() as stack:
            for source, layer in self._sources:
                stack.enter_context(replaced(source, "call", _visited(source, layer, visitor)))
            adapter.model(adapter.nested(inputs), training=adapter.training)

    def _values(self, variable: Any) -> Values | None:
        return self._stored[id(variable)].values if id(variable) in self._stored else None

    def _layer(self, name: str, source: Any) -> Layer | None:
        kind = type(source).__name__.lower()
        own = source.weights if _is_built_in(source) else source._trainable_variables
        own = [each for each in own if "float" in each.dtype and "moving" not in each.name]
        for each in own:
            read, write = (
                functools.partial(_read, each.value),
                functools.partial(_write, each.value),
            )
            self._stored.setdefault(id(each), Stored(each.path, each.trainable, read, write))
        stored = [self._stored[id(each)] for each in own]
        if NORMALISES.search(kind):
            by_name = {each.name: self._values(each) for each in own}
            gain, shift = by_name.get("gamma", by_name.get("scale")), by_name.get("beta")
            shift = None if shift is None else shift.reshape(-1)
            matrices = [] if gain is None else [Matrix(gain.reshape(-1, 1), shift)]
            return Layer(name, "norm", stored, matrices)
        if isinstance(source, keras.layers.Embedding):
            table = self._values(source.embeddings)
            return Layer(name, "embedding", stored, [] if table is None else [Matrix(table)])
        if isinstance(source, keras.layers.MultiHeadAttention):
            return Layer(name, "attention", stored, list(self._attention(source)))
        if cells := [
            each for each in source._flatten_layers() if hasattr(each, "recurrent_kernel")
        ]:
            if not _is_built_in(source):
                return Layer(name, "opaque", stored) if stored else None
            matrices = [matrix for cell in cells for matrix in self._recurrent(cell)]
            return Layer(name, "recurrent", stored, matrices, _activation(cells[0]))
        if matrix := self._linear(source):
            return Layer(name, "linear", stored, [matrix], _activation(source))
        return Layer(name, "opaque", stored, [], _activation(source)) if stored else None

    def _linear(self, source: Any) -> Matrix | None:
        kernel = self._values(getattr(source, "kernel", None))
        if kernel is None or not isinstance(source, _LINEAR):
            return None
        bias, strides = self._values(source.bias), getattr(source, "strides", (1,))
        if "Transpose" in type(source).__name__:
            return Matrix(np.moveaxis(kernel, (-2, -1), (0, 1)), bias, resamples=True)
        groups = getattr(source, "groups", 1)
        if hasattr(source, "depth_multiplier"):
            kernel, groups = kernel.reshape(*kernel.shape[:-2], 1, -1), kernel.shape[-2]
        weight = np.moveaxis(kernel, (-1, -2), (0, 1))
        return Matrix(weight, bias, groups=groups, resamples=max(strides) > 1)

    def _attention(self, source: Any) -> Iterator[Matrix]:
        uses: tuple[Use, ...] = ("query", "key", "value", "output")
        for use in uses:
            dense = getattr(source, f"_{use}_dense")
            kernel, bias = self._values(dense.kernel), self._values(dense.bias)
            if kernel is not None:  # its axes of heads and of their sizes are one here
                inputs = kernel.shape[0] * (kernel.shape[1] if use == "output" else 1)
                flat_bias = None if bias is None else bias.reshape(-1)
                yield Matrix(kernel.reshape(inputs, -1).T, flat_bias, use)

    def _recurrent(self, cell: Any) -> Iterator[Matrix]:
        kernels = self._values(cell.kernel), self._values(cell.recurrent_kernel)
        bias = self._values(getattr(cell, "bias", None))
        biases = (bias, None) if bias is None or bias.ndim == 1 else tuple(bias)
        assert kernels[1] is not None
        uses = _GATES.get(kernels[1].shape[-1] // kernels[1].shape[-2], ())
        for is_recurrent, kernel, own in zip((False, True), kernels, biases, strict=True):
            if kernel is not None and uses:
                rows = row_blocks(np.moveaxis(kernel, (-1, -2), (0, 1)), len(uses))
                for use, weight, part in zip(uses, rows, row_blocks(own, len(uses)), strict=True):
                    yield Matrix(weight, part, use, is_recurrent=is_recurrent)


_LINEAR = tuple(
    getattr(keras.layers, name)
    for name in dir(keras.layers)
    if name == "Dense" or (name.startswith(("Conv", "Depthwise")) and "LSTM" not in name)
)


def _activation(source: Any) -> str | None:
    name = getattr(getattr(source, "activation", None), "__name__", "linear")
    return None if name == "linear" else name


def _read(variable: Any) -> Values:
    return np.asarray(variable.numpy(), "float64" if variable.dtype == tf.float64 else "float32")


def _write(variable: Any, values: Values) -> None:
    """Straight to TensorFlow's variable, since a pass runs in a scope that keeps Keras's."""
    variable.assign(tf.cast(values, variable.dtype))


def _visited(source: Any, layer: Layer, visitor: Visitor) -> Callable[..., Any]:
    call = source.call

    @functools.wraps(call)
    def visited(*args: Any, **kwargs: Any) -> Any:
        def output() -> Values:
            own = layer.activation and layer.kind != "recurrent"
            with replaced(source, "activation", tf.identity) if own else contextlib.nullcontext():
                return np.asarray(keras.tree.flatten(call(*args, **kwargs))[0])

        if tf.executing_eagerly():
            tensors = filter(tf.is_tensor, keras.tree.flatten((args, list(kwargs.values()))))
            visitor(layer, [np.asarray(e) for e in tensors if e.dtype.is_floating], output)
        return call(*args, **kwargs)

    return visited
