"""Keras models on TensorFlow. The forward pass and each product are traced once, as graphs."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from msgspec import structs

from critlab.measure.subject import Observer
from critlab.models.inputs import ProbeInputs, arrays_in, map_arrays, names_in
from critlab.models.interface import (
    HALF_PRECISION,
    RUNNING_STATISTICS,
    Arrays,
    Choices,
    ModelOutline,
    NotBuilt,
    NotDivisible,
)
from critlab.models.keras import gpu
from critlab.models.keras.flow import half_precision_layers, named_layers, recording, signal_in
from critlab.models.keras.graphs import Graphs, Residuals
from critlab.models.streams import borrowed, streams_in
from critlab.models.tracing.batches import Traced, find_plan
from critlab.models.tracing.dataflow import Dataflow, Key, Tensor
from critlab.models.tracing.plan import Plan
from critlab.models.weights import count_frozen, show_weights
from critlab.session.records import Origin


class KerasAdapter:
    framework: Origin = "keras"

    def __init__(self, model: Any, inputs: Any, choices: Choices) -> None:
        self._model, self._choices = model, choices
        self._training, self._seed = choices.training is not False, choices.seed % 2**31
        self._inputs = ProbeInputs(inputs, choices.probe_inputs, np.array)
        self._dtype = "float64" if model.variable_dtype == "float64" else "float32"
        self.device = "gpu" if tf.config.get_visible_devices("GPU") else "cpu"
        self.arrays = Arrays(
            tf.experimental.numpy,
            send=lambda values: tf.cast(tf.constant(values), self._dtype),
            widen=lambda tensor: tf.cast(tensor, tf.float64),
            fetch=lambda tensor: tensor.numpy(),
        )

    @property
    def count(self) -> int:
        return self._inputs.count

    def free_bytes(self) -> int | None:
        return gpu.free_bytes() if self.device == "gpu" else None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        if not self._model.built:
            raise NotBuilt("The model has no weights yet: give it a keras.Input, or call it once.")
        with gpu.full_precision():
            yield

    @functools.cached_property
    def plan(self) -> Plan:
        def trace(rows: range) -> Traced:
            flow = Dataflow()
            with self._inputs.blaming_the_cut(
                ValueError, TypeError, tf.errors.InvalidArgumentError
            ):
                return flow, self._trace(rows, flow)[1]

        # A trace has no values to tell by, and as one sample any batch has the right gains.
        return find_plan(trace, self._inputs, self._choices, -1, mixes=lambda plan: True)

    @property
    def outline(self) -> ModelOutline:
        outline, notes = self.plan.outline, []
        kinds = {type(layer) for _, layer in named_layers(self._model)}
        if not self._training and keras.layers.BatchNormalization in kinds:
            notes.append(RUNNING_STATISTICS)
        if half_precision_layers(self._model):
            notes.append(HALF_PRECISION)
        frozen = count_frozen(self.plan, lambda weight: weight.trainable)
        structure = structs.replace(outline.structure, frozen_layers=frozen)
        return replace(outline, notes=outline.notes + notes, structure=structure)

    def forward(self, rows: range) -> Residuals:
        graphs = self._graphs
        try:
            with self._inputs.blaming_the_cut(tf.errors.InvalidArgumentError):
                return Residuals(graphs, *self._arguments(rows))
        except NotDivisible:
            self._inputs.keep_whole()
            del self.plan, self._graphs
            raise

    def observe(self, observer: Observer, rows: range, shown: int) -> None:
        tensors, logits = self._graphs.observed(*self._arguments(rows))
        for observed, tensor in zip(self.plan.observed, tensors, strict=True):
            observed.show(observer, tensor.numpy(), len(rows), shown)
        for layer, tensor in zip(self._graphs.attending, logits, strict=True):
            observer.attention(layer, tensor.numpy())
        show_weights(observer, self.plan, self.arrays, self.values_of)

    def _arguments(self, rows: range) -> list[Tensor]:
        return [tf.constant(self._seed), *map(self._sent, arrays_in(self._inputs.take(rows)))]

    def values_of(self, weight: Any) -> Tensor:
        return tf.reshape(tf.cast(weight.value, tf.float32), [-1])

    def gradient_of(self, weight: Any) -> None:
        """Keras keeps none."""

    def before_each_update(self, call: Callable[[], None]) -> Callable[[], None]:
        return lambda: None

    def rescaler(self, weight: Any) -> Callable[[float], object]:
        original = tf.identity(weight.value)
        return lambda scale: weight.assign(original * scale)

    @functools.cached_property
    def _graphs(self) -> Graphs:
        tensors: dict[Key, Tensor] = {}

        def tap(key: Key, tensor: Tensor) -> Tensor:
            tensors[key] = tensor
            return tensor

        plan = self.plan
        return Graphs(self._trace(None, Dataflow(tap))[0], plan, tensors, self._dtype)

    def _sent(self, array: Any) -> Tensor:
        is_real = array.dtype.kind == "f" or array.dtype == np.uint8 or self._declares_reals
        return tf.constant(array.astype(self._dtype) if is_real else array)

    @property
    def _declares_reals(self) -> bool:
        declared = getattr(self._model, "inputs", None)
        return bool(declared) and all("float" in each.dtype for each in declared or ())

    def _trace(self, rows: range | None, flow: Dataflow) -> tuple[Any, int | None]:
        """The forward pass as a function of a seed and the inputs, and the step it ends with."""
        sample = self._inputs.take(rows or range(1))
        other = sample if rows else self._inputs.take(range(2))
        specs = [
            tf.TensorSpec(
                [a if a == b else None for a, b in zip(x.shape, y.shape, strict=True)],
                self._sent(x).dtype,
            )
            for x, y in zip(arrays_in(sample), arrays_in(other), strict=True)
        ]
        names = list(names_in(sample, [x.name for x in getattr(self._model, "inputs", None) or ()]))
        result = None

        def forward(seed: Tensor, *inputs: Tensor) -> None:
            nonlocal result
            rooted = iter(
                [
                    flow.root("input", x, name) if x.dtype.is_floating else x
                    for x, name in zip(inputs, names, strict=True)
                ]
            )
            nested = map_arrays(lambda _: next(rooted), sample)
            with borrowed(streams_in([self._model]), 0), recording(self._model, flow, seed):
                output = self._model(nested, training=self._training)
            result = flow.step_of(signal_in(flow, output))

        return tf.compat.v1.wrap_function(forward, [tf.TensorSpec((), tf.int32), *specs]), result
