"""The gradient of a Keras model's compiled loss on the probe inputs, since `fit` keeps none."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from critlab.errors import InputError
from critlab.measure.subject import chunks
from critlab.models.inputs import arrays_in, map_arrays
from critlab.models.keras.adapter import KerasAdapter
from critlab.models.keras.state import Rewinding, replaced, tracing
from critlab.models.tracing.dataflow import Tensor
from critlab.session.records import Values, recorded_list

_HELD_VALUES = 2**27  # of activations, in one pass
_SMALLEST_BATCH = 16


class LossGradients:
    """Called after a snapshot, it gives ‖∂L/∂W‖ by layer."""

    def __init__(self, adapter: KerasAdapter, inputs: Any, targets: Any) -> None:
        self._adapter, self._model = adapter, adapter.model
        holds_arrays = any(len(each.shape) for each in arrays_in(targets))  # not a list of labels
        whole = map_arrays(np.asarray, targets) if holds_arrays else np.asarray(targets)
        count = next(array.shape[0] for array in arrays_in(inputs) if len(array.shape))
        for array in arrays_in(whole):
            if array.shape[:1] != (count,):
                raise InputError(
                    f"`targets` must have a row for each of the {count} inputs, as `fit` takes"
                    f" them, but has the shape {array.shape}."
                )
        self._targets = whole

    def __call__(self) -> dict[str, Values]:
        adapter = self._adapter
        size = max(_SMALLEST_BATCH, _HELD_VALUES // adapter.plan.outline.cost.activations)
        totals: dict[int, Tensor] = {}
        with adapter.held():
            for rows in chunks(range(adapter.count), size if adapter.divisible else adapter.count):
                own = slice(rows.start, rows.stop) if adapter.divisible else slice(None)
                targets = [sent_as_by_fit(y[own]) for y in arrays_in(self._targets)]
                for key, part in self._gradients(*adapter.arguments(rows), *targets).items():
                    totals[key] = totals.get(key, 0) + part * (len(rows) / adapter.count)
        norms = []
        for weights in adapter.plan.matrices[:-1]:
            parts = [tf.cast(totals[id(w)], tf.float64) for w in weights if id(w) in totals]
            norms.append(float(tf.linalg.global_norm(parts)) if parts else None)
        return {"gradient": recorded_list(norms)} if totals else {}

    @functools.cached_property
    def _gradients(self) -> Rewinding:
        """From a seed, inputs and targets to the gradients, by the ids of their weights."""
        adapter, model = self._adapter, self._model
        weights = {id(w): w.value for own in adapter.plan.matrices[:-1] for w in own if w.trainable}
        specs = adapter.specs(None)

        def gradients(seed: Tensor, *arrays: Tensor) -> dict[int, Tensor]:
            remaining = iter(arrays[len(specs) - 1 :])
            x, y = adapter.nested(arrays), map_arrays(lambda _: next(remaining), self._targets)
            with (
                tracing(model, seed),
                replaced(model, "_compile_loss", copy_of_loss(model._compile_loss)),
                tf.GradientTape() as tape,
            ):
                predicted = model(x, training=adapter.training)
                for weight in model.trainable_weights:
                    if weight.regularizer:  # which sees only values that the scope holds
                        weight.assign(weight.value)
                loss = model._compute_loss(x, y, predicted, training=adapter.training)
            found = tape.gradient(loss, weights, unconnected_gradients="zero")
            return {key: tf.convert_to_tensor(each) for key, each in found.items()}

        of_targets = [
            tf.TensorSpec((None, *y.shape[1:]), sent_as_by_fit(y[:1]).dtype)
            for y in arrays_in(self._targets)
        ]
        # The loss makes variables for its metrics. This scope defers that past the trace.
        with keras.StatelessScope():
            return Rewinding(tf.compat.v1.wrap_function(gradients, [*specs, *of_targets]), model)


def sent_as_by_fit(array: Any) -> Tensor:
    """In the type that `fit` gives it."""
    return tf.constant(array.astype(keras.config.floatx()) if array.dtype.kind == "f" else array)


def copy_of_loss(loss: Any) -> Any:
    """The model's own is built by its first call, which must be training's."""
    if loss is None:
        return None
    return type(loss)(loss._user_loss, loss._user_loss_weights, output_names=loss.output_names)
