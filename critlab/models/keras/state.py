"""Traces and runs a Keras model so that a probe leaves no mark on it."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.autograph.impl.api import convert
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.ops.resource_variable_ops import get_eager_safe_handle_data

from critlab.models.streams import borrowed, streams_in
from critlab.models.tracing.dataflow import Tensor


class _Widening(keras.DTypePolicy):  # type: ignore[misc]
    """Keras casts weights to the computing type only if the policy says they are in another."""

    variable_dtype = "float16"


@contextlib.contextmanager
def tracing(model: Any, seed: Tensor) -> Iterator[None]:
    """In float32, with no variable updated, and with dropout masks that follow from `seed`."""
    states = [each for each in model.variables if each.name == "seed_generator_state"]
    seeds = [(state, tf.stack([seed, index])) for index, state in enumerate(states)]
    with contextlib.ExitStack() as stack:
        stack.enter_context(borrowed(streams_in([model]), 0))
        stack.enter_context(keras.StatelessScope(seeds, collect_losses=True))
        stack.enter_context(functions_inlined())
        for layer in half_precision_layers(model):
            stack.callback(setattr, layer, "dtype_policy", layer.dtype_policy)
            layer.dtype_policy = _Widening("float32")
        for layer in model._flatten_layers():
            if "use_cudnn" in vars(layer):  # its kernels cannot be differentiated twice
                stack.enter_context(replaced(layer, "use_cudnn", False))
        yield


def half_precision_layers(model: Any) -> list[Any]:
    return [each for each in model._flatten_layers() if each.dtype_policy.name.endswith("float16")]


@contextlib.contextmanager
def replaced(layer: Any, name: str, value: object) -> Iterator[None]:
    """An attribute, without Keras tracking the change."""
    state = vars(layer)
    before = {name: state[name]} if name in state else {}
    state[name] = value
    try:
        yield
    finally:
        del state[name]
        state.update(before)


@contextlib.contextmanager
def functions_inlined() -> Iterator[None]:
    """A `tf.function` keeps its traces: training would get ours, which update nothing, or we its.

    `tf.config.run_functions_eagerly` would skip AutoGraph, and reach other threads too.
    """
    call, thread = Function.__call__, threading.get_ident()

    def inlined(function: Any, *args: Any, **kwargs: Any) -> Any:
        # A subclass, as loaded from a SavedModel, has only its traces.
        if threading.get_ident() != thread or type(function) is not Function:
            return call(function, *args, **kwargs)
        body = function.python_function
        if function._autograph:
            options = function._experimental_autograph_options
            body = convert(recursive=True, optional_features=options, user_requested=True)(body)
        return body(*args, **kwargs)

    Function.__call__ = inlined
    try:
        yield
    finally:
        Function.__call__ = call


class Rewinding:
    """A traced function that puts back the variables it may write, weights that train aside.

    Keras's stateless scope misses plain TensorFlow ones, such as a `tf.random.Generator`'s.
    """

    def __init__(self, function: Any, model: Any) -> None:
        self._function, self._written = function, []
        trained = {id(getattr(each.value, "handle", None)) for each in model.trainable_variables}
        for handle, inside in function.graph.captures:
            if handle.dtype != tf.resource or id(handle) in trained:
                continue
            only_read = all(each.type == "ReadVariableOp" for each in inside.consumers())
            holds = get_eager_safe_handle_data(handle).shape_and_type  # nothing, for a table
            if holds and not only_read:
                self._written.append((handle, tf.as_dtype(holds[0].dtype)))

    def __call__(self, *arguments: Tensor) -> Any:
        with contextlib.ExitStack() as stack:
            for handle, dtype in self._written:
                value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
                stack.callback(tf.raw_ops.AssignVariableOp, resource=handle, value=value)
            return self._function(*arguments)
