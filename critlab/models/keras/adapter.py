"""Keras models on TensorFlow. The forward pass and each product are traced once, as graphs."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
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
    ON_HOST,
    RUNNING_STATISTICS,
    Arrays,
    Choices,
    ModelOutline,
    NotBuilt,
    NotDivisible,
)
from critlab.models.keras import gpu
from critlab.models.keras.flow import has_channels_first, named_layers, recording, signal_in
from critlab.models.keras.graphs import Graphs, Residuals, flat
from critlab.models.keras.replay import Replay
from critlab.models.keras.state import half_precision_layers, tracing
from critlab.models.tracing.batches import Traced, find_plan
from critlab.models.tracing.cuts import described
from critlab.models.tracing.dataflow import Dataflow, Key, Tensor
from critlab.models.tracing.plan import Plan
from critlab.models.tracing.taps import Showing
from critlab.models.weights import count_frozen, show_weights
from critlab.session.records import Origin


class KerasAdapter:
    framework: Origin = "keras"

    def __init__(self, model: Any, inputs: Any, choices: Choices) -> None:
        self.model, self._choices = model, choices
        self.training, self._seed = choices.training is not False, choices.seed % 2**31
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

    @property
    def divisible(self) -> bool:
        return self._inputs.divisible

    @property
    def parameters(self) -> int:
        return int(self.model.count_params())

    def free_bytes(self) -> int | None:
        return gpu.free_bytes() if self.device == "gpu" else None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        if not self.model.built:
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

        channel_axis = 1 if has_channels_first(self.model) else -1
        # A trace has no values to tell by, and as one sample any batch has the right gains.
        return find_plan(trace, self._inputs, self._choices, channel_axis, mixes=lambda plan: True)

    @property
    def outline(self) -> ModelOutline:
        outline, notes = self.plan.outline, []
        kinds = {type(layer) for _, layer in named_layers(self.model)}
        if not self.training and keras.layers.BatchNormalization in kinds:
            notes.append(RUNNING_STATISTICS)
        if half_precision_layers(self.model):
            notes.append(HALF_PRECISION)
        frozen = count_frozen(self.plan, lambda weight: weight.trainable)
        cuts = described(self.plan.cuts, lambda weight: weight.trainable)
        structure = structs.replace(outline.structure, frozen_layers=frozen, cuts=cuts)
        return replace(outline, notes=outline.notes + notes, structure=structure)

    def forward(self, rows: range) -> Residuals:
        graphs = self._graphs
        try:
            with self._inputs.blaming_the_cut(tf.errors.InvalidArgumentError):
                return Residuals(graphs, *self.arguments(rows))
        except NotDivisible:
            self._inputs.keep_whole()
            del self.plan, self._functions
            raise

    def derivatives(self, rows: range, tangent: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        forward, places = self.forward(rows), self.plan.places
        tensors, _ = self._graphs.observed(*self.arguments(rows))
        by_tap = dict(zip((each.tap for each in self.plan.observed), tensors, strict=True))
        jvps = [each[0] for each in (*forward.chained(tangent[None]), forward.jvp(tangent[None]))]
        values = [flat(by_tap[tap], tap, self._dtype) for tap in places]
        return values, [tangent, *jvps][: len(places)]

    def replayed(self, rows: range, values: Sequence[Tensor], last: int) -> list[Tensor | None]:
        return self._replay(self.arguments(rows), values)

    def observe(self, observer: Observer, rows: range, shown: int, light: bool = False) -> None:
        tensors, logits = self._graphs.observed(*self.arguments(rows))
        arrays = self.arrays
        if self.device == "cpu":  # where NumPy's calls are the quicker
            arrays = ON_HOST
            tensors, logits = ([each.numpy() for each in own] for own in (tensors, logits))
        show = Showing(observer, arrays, len(rows), shown, light)
        for observed, tensor in zip(self.plan.observed, tensors, strict=True):
            show.tensor(observed, tensor)
        for layer, tensor in zip(self._graphs.attending, logits, strict=True):
            show.attention(layer, tensor)
        show_weights(observer, self.plan, self.arrays, self.values_of)

    def traced(self) -> Traced:
        flow = Dataflow()
        return flow, self._trace(range(self.count), flow)[1]

    def arguments(self, rows: range) -> list[Tensor]:
        return [tf.constant(self._seed), *map(self._sent, arrays_in(self._inputs.take(rows)))]

    def specs(self, rows: range | None) -> list[Any]:
        """Of `arguments`: a seed, then the inputs."""
        sample = self._inputs.take(rows or range(1))
        other = sample if rows else self._inputs.take(range(2))
        specs = [
            tf.TensorSpec(
                [a if a == b else None for a, b in zip(x.shape, y.shape, strict=True)],
                self._sent(x).dtype,
            )
            for x, y in zip(arrays_in(sample), arrays_in(other), strict=True)
        ]
        return [tf.TensorSpec((), tf.int32), *specs]

    def nested(self, inputs: Iterable[Tensor]) -> Any:
        """As the model takes them."""
        remaining = iter(inputs)
        return map_arrays(lambda _: next(remaining), self._inputs.take(range(1)))

    def values_of(self, weight: Any) -> Tensor:
        return tf.reshape(tf.cast(weight.value, tf.float32), [-1])

    def gradient_of(self, weight: Any) -> None:
        """Keras keeps none: see `LossGradients`."""

    def before_each_update(self, call: Callable[[Any], None]) -> Callable[[], None]:
        return lambda: None

    def rescaler(self, weight: Any) -> Callable[[float], object]:
        original = tf.identity(weight.value)
        return lambda scale: weight.assign(original * scale)

    @property
    def _graphs(self) -> Graphs:
        return self._functions[0]

    @property
    def _replay(self) -> Replay:
        return self._functions[1]

    @functools.cached_property
    def _functions(self) -> tuple[Graphs, Replay]:
        tensors: dict[Key, Tensor] = {}

        def tap(key: Key, tensor: Tensor) -> Tensor:
            tensors[key] = tensor
            return tensor

        plan = self.plan
        traced = self._trace(None, Dataflow(tap))[0]
        graphs = Graphs(traced, plan, tensors, self._dtype, self.model)
        return graphs, Replay(traced, plan.places, tensors, self.model)

    def _sent(self, array: Any) -> Tensor:
        is_real = array.dtype.kind == "f" or array.dtype == np.uint8 or self._declares_reals
        return tf.constant(array.astype(self._dtype) if is_real else array)

    @property
    def _declares_reals(self) -> bool:
        declared = getattr(self.model, "inputs", None)
        return bool(declared) and all("float" in each.dtype for each in declared or ())

    def _trace(self, rows: range | None, flow: Dataflow) -> tuple[Any, int | None]:
        """The forward pass as a function of a seed and the inputs, and the step it ends with."""
        sample = self._inputs.take(range(1))
        names = list(names_in(sample, [x.name for x in getattr(self.model, "inputs", None) or ()]))
        result = None

        def forward(seed: Tensor, *inputs: Tensor) -> None:
            nonlocal result
            rooted = [
                flow.root("input", x, name) if x.dtype.is_floating else x
                for x, name in zip(inputs, names, strict=True)
            ]
            with tracing(self.model, seed), recording(self.model, flow):
                output = self.model(self.nested(rooted), training=self.training)
            result = flow.step_of(signal_in(flow, output))

        return tf.compat.v1.wrap_function(forward, self.specs(rows)), result
