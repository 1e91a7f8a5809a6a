"""A training step of the exported Keras model, as one TensorFlow graph."""

from typing import Any

from cases import Case

from critlab.models.keras.file import import_keras
from critlab.report.keras_export import to_keras


def training(case: Case, device: str, steps: int) -> tuple[Any, Any]:
    keras, network = import_keras(), case.network()
    import tensorflow as tf

    model = to_keras(network, case.weights())
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e-3, epsilon=1e-8), loss)
    batch = tuple(map(tf.constant, case.samples(network.config.batch_size)))
    compiled = tf.function(model.train_step)
    losses = []
    for _ in range(2):
        model.reset_metrics()
        losses.append(float(compiled(batch)["loss"]))

    def work() -> int:
        for _ in range(steps):
            logs = compiled(batch)
        logs["loss"].numpy()
        return steps

    return losses, work
