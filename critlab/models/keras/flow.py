"""Records the dataflow of a Keras model while TensorFlow traces it into a graph."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from critlab.models.keras.operations import record_cuts, sources_of
from critlab.models.keras.state import replaced
from critlab.models.tracing.dataflow import NORMALISES, Dataflow, Tensor


def named_layers(layer: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted path. Keras's own layers are taken whole; models and users' layers are opened."""
    yield name, layer
    if isinstance(layer, keras.Model) or not _is_built_in(layer):
        for inner in layer._flatten_layers(include_self=False, recursive=False):
            # A Sequential holds its layers a second time, in a Functional of the same name.
            if not (isinstance(layer, keras.Sequential) and inner is layer._functional):
                yield from named_layers(inner, f"{name}.{inner.name}".lstrip("."))


def signal_in(flow: Dataflow, values: Any) -> Tensor | None:
    """The first tensor that depends on the input. Plain TensorFlow operations become a step."""
    logits = [values["logits"]] if isinstance(values, Mapping) and "logits" in values else []
    for tensor in (*logits, *_reals_in(values)):
        record_cuts(flow, tensor)
        if flow.step_of(tensor) is None:
            flow.operation(tensor.op.type.lower(), sources_of(flow, tensor), [tensor])
        if flow.step_of(tensor) is not None:
            return tensor
    return None


@contextlib.contextmanager
def recording(model: Any, flow: Dataflow) -> Iterator[None]:
    layers = {id(layer): (name, layer) for name, layer in named_layers(model)}
    with contextlib.ExitStack() as stack:
        for name, layer in layers.values():
            stack.enter_context(replaced(layer, "call", _recorded(layer.call, layer, name, flow)))
        yield


def has_channels_first(model: Any) -> bool:
    """By its first convolution."""
    convolutions = (each for each in model._flatten_layers() if hasattr(each, "kernel_size"))
    return getattr(next(convolutions, None), "data_format", None) == "channels_first"


def _recorded(call: Callable[..., Any], layer: Any, name: str, flow: Dataflow) -> Any:
    graph = tf.compat.v1.get_default_graph()

    @functools.wraps(call)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        if tf.compat.v1.get_default_graph() is not graph:  # the body of a loop or a branch
            return call(*args, **kwargs)
        for tensor in _reals_in((args, kwargs)):
            record_cuts(flow, tensor)
        flow.enter(name, type(layer).__name__, signal_in(flow, (args, kwargs)))
        result = call(*args, **kwargs)
        if isinstance(layer, keras.layers.Embedding):
            flow.root("embedding", result)
        else:
            _record_result(flow, layer, result)
        flow.leave(signal_in(flow, result))
        return result

    return recorded


def _record_result(flow: Dataflow, layer: Any, result: Any) -> None:
    kind = type(layer).__name__.lower()
    own = layer.weights if _is_built_in(layer) else layer._trainable_variables
    kernels = [each for each in own if len(each.shape) > 1 and "bias" not in each.name]
    weights = tuple(kernels) if kernels and "prelu" not in kind else None
    if NORMALISES.search(kind):
        weights = tuple(each for each in own if each.name in ("gamma", "scale"))
    activation = getattr(getattr(layer, "activation", None), "__name__", "linear")
    for tensor in _reals_in(result):
        if isinstance(layer, keras.layers.Lambda) or not _is_built_in(layer):
            record_cuts(flow, tensor, weights)
        if flow.step_of(tensor) is not None:
            continue
        if activation == "softmax" and hasattr(tensor, "_keras_logits"):
            logits = tensor._keras_logits
            if flow.step_of(logits) is None:
                flow.operation(kind, sources_of(flow, logits), [logits], weights)
            flow.operation("softmax", [logits], [tensor])
        else:
            named = kind if activation == "linear" else f"{kind} {activation}"
            flow.operation(named, sources_of(flow, tensor), [tensor], weights)
        if isinstance(layer, keras.layers.Dropout):  # when it is off, it makes no new tensor
            flow.mark_dropout(tensor, layer.rate)


def _is_built_in(layer: Any) -> bool:
    return type(layer).__module__.startswith("keras.") and not isinstance(layer, keras.Model)


def _reals_in(values: Any) -> list[Tensor]:
    leaves = keras.tree.flatten(values)
    return [each for each in leaves if tf.is_symbolic_tensor(each) and each.dtype.is_floating]
