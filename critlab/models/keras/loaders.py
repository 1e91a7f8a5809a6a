"""The first batches of a dataset, drawn so that its own order does not change."""

from typing import Any

import keras
import tensorflow as tf

from critlab.models.batches import Batches, first_batches, require_repeatable
from critlab.models.streams import borrowed, streams_in

_SEEDED = ("ShuffleDatasetV3", "ShuffleAndRepeatDatasetV2", "RandomDatasetV2")


def loaded(data: Any, size: int, count: int, seed: int) -> Batches:
    if type(data).__module__.startswith("torch"):
        from critlab.models.torch import loaders

        return loaders.loaded(data, size, count, seed)
    if isinstance(data, keras.utils.PyDataset):
        length = data.num_batches
        source: Any = (data[index] for index in range(length or count))
    elif isinstance(data, tf.data.Dataset):
        length, source = int(data.cardinality()), _twin(data).as_numpy_iterator()
    else:
        require_repeatable(data)
        length, source = None, data
    with borrowed(streams_in([data]), seed):
        batches = first_batches(source, count, weighted=True)
    return batches._replace(per_epoch=length) if length and length > 0 else batches


def _twin(dataset: Any) -> Any:
    """Each new iterator moves a dataset's shuffle on to its next order, but not a copy's."""
    ignored = tf.data.experimental.ExternalStatePolicy.IGNORE
    serialised = dataset._as_serialized_graph(external_state_policy=ignored)
    graph = tf.compat.v1.GraphDef.FromString(serialised.numpy())
    # A shuffle's last input is a handle to the original's seeds. A dummy makes it take its own.
    shared = {node.input[-1] for node in graph.node if node.op in _SEEDED}
    for node in graph.node:
        if node.name in shared:
            node.op = "DummySeedGenerator"
            node.ClearField("attr")
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    return tf.data.experimental.from_variant(variant, dataset.element_spec)
