"""The workers of a MultiWorkerMirroredStrategy, which talk through its collectives."""

import json
from typing import Any

import tensorflow as tf

from critlab.errors import InputError
from critlab.models import replicas
from critlab.models.replicas import Replicas


class KerasReplicas(Replicas):
    def __init__(self, model: Any, strategy: Any) -> None:
        """Waits for every worker to do the same."""
        self._model, self._strategy = model, strategy
        self.rank = 0 if strategy.extended.should_checkpoint else 1  # only the chief's matters
        patience = tf.distribute.experimental.CommunicationOptions(
            timeout_seconds=replicas.PATIENCE
        )
        try:
            self._gather([0], patience)
        except tf.errors.OpError as error:
            raise InputError(
                f"Not all workers called `tune` within {replicas.PATIENCE} s, so nothing was"
                " changed: their models would differ. Call it on every worker."
            ) from error

    def _gather(self, values: list[int], options: Any = None) -> list[int]:
        """Those of all workers, in order. A worker with several devices gives its own once."""

        def gather() -> Any:
            context = tf.distribute.get_replica_context()
            is_first = int(context.replica_id_in_sync_group) % devices == 0
            return context.all_gather(tf.constant(values * is_first, tf.float32), 0, options)

        devices = len(self._strategy.extended.worker_devices)
        joined = self._strategy.experimental_local_results(self._strategy.run(gather))[0]
        return [int(value) for value in joined.numpy()]

    def exchange(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        lines = bytes(self._gather(list(f"{json.dumps(message)}\n".encode())))
        return [json.loads(line) for line in lines.splitlines()]

    def share_weights(self) -> None:
        def from_first(variable: Any) -> Any:
            context, value = tf.distribute.get_replica_context(), tf.identity(variable)
            is_first = int(context.replica_id_in_sync_group) == 0
            return context.all_reduce("SUM", value if is_first else tf.zeros_like(value))

        for weight in self._model.trainable_weights:
            found = self._strategy.run(from_first, (weight.value,))
            weight.value.assign(self._strategy.experimental_local_results(found)[0])


def keras_replicas(model: Any) -> Replicas | None:
    """Copies on the devices of one process need nothing: an assignment reaches them all."""
    strategy = next((getattr(w.value, "distribute_strategy", None) for w in model.weights), None)
    if strategy is None or strategy.num_replicas_in_sync == len(strategy.extended.worker_devices):
        return None
    return KerasReplicas(model, strategy)
