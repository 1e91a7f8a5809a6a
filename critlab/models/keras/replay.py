"""A traced Keras pass that goes on from given values at each block's end."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from critlab.models.keras.graphs import flat, swapped
from critlab.models.keras.state import Rewinding
from critlab.models.tracing.dataflow import Key, Tensor
from critlab.models.tracing.taps import Tap


class Replay:
    """It rewires `traced`, so whatever else is wanted of that graph must be cut out first."""

    def __init__(
        self, traced: Any, places: list[Tap], tensors: dict[Key, Tensor], model: Any
    ) -> None:
        graph = traced.graph
        arguments = graph.inputs[: len(graph.inputs) - len(graph.internal_captures)]
        self._places, arriving, given = places, [], []
        latest: dict[int, Tensor] = {}  # two places may be one tensor
        with graph.as_default():
            for tap in places:
                own = tensors[tap.key]
                tensor: Tensor = latest.get(id(own), own)
                readers = tensor.consumers()
                arriving.append(tf.identity(tensor))
                given.append(tf.compat.v1.placeholder(tensor.dtype, (None, tap.size)))
                batch_first = tf.reshape(given[-1], tf.shape(swapped(tensor, tap)))
                latest[id(own)] = tf.ensure_shape(swapped(batch_first, tap), tensor.shape)
                for reader in readers:
                    for index, source in enumerate(reader.inputs):
                        if source is tensor:
                            reader._update_input(index, latest[id(own)])
        self._dtypes = [each.dtype for each in given]
        self._function = Rewinding(traced.prune([*arguments, *given], arriving), model)

    def __call__(self, arguments: Sequence[Tensor], values: Sequence[Tensor]) -> list[Tensor]:
        arrived = self._function(*arguments, *map(tf.cast, values, self._dtypes))
        return list(map(flat, arrived, self._places, (each.dtype for each in values)))
