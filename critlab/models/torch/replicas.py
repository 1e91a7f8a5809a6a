"""The replicas of a DistributedDataParallel model, for changing them all alike or none.

They talk through the job's key-value store. A collective would hang if one rank never came.
"""

import contextlib
import gc
import json
from datetime import timedelta
from typing import Any

from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from critlab.errors import InputError
from critlab.models import replicas
from critlab.models.replicas import Replicas

_LONGEST_WORK = timedelta(days=1)


def _within(prefix: str, store: Any) -> Any:
    return distributed.PrefixStore(prefix, store)  # type: ignore[attr-defined]


class TorchReplicas(Replicas):
    def __init__(self, model: nn.Module, group: Any) -> None:
        """Waits for every rank of `group` to do the same."""
        self._model, self._group = model, group
        self._patience = timedelta(seconds=replicas.PATIENCE)
        ranks = distributed.get_process_group_ranks(group)
        self._size, self.rank = len(ranks), distributed.get_rank(group)
        store = distributed.distributed_c10d._get_default_store()
        meetings = _within(f"critlab/{ranks}", store)
        # Counted in the store, since a rank may have made calls that the others never did.
        number = int(meetings.compare_set("number", "", "0"))
        self._store, self._exchanges = _within(str(number), meetings), 0

        everyone = self._store.add("arrived", 1) == self._size
        if not everyone:
            with contextlib.suppress(RuntimeError):  # the time ran out
                self._store.wait(["met"], self._patience)
        meetings.compare_set("number", str(number), str(number + 1))
        if self._store.compare_set("met", "", "yes" if everyone else "no") != b"yes":
            raise InputError(
                f"Not all {self._size} ranks called `tune` within {replicas.PATIENCE} s, so nothing"
                " was changed: the replicas would differ. Call it on every rank, after a barrier,"
                " or before the model is wrapped in DistributedDataParallel."
            )

    def exchange(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        keys = self._post(message)
        self._store.wait(keys, _LONGEST_WORK)
        return [json.loads(self._store.get(key)) for key in keys]

    def report(self, failure: str) -> None:
        self._post({"failure": failure})

    def share_weights(self) -> None:
        """A collective is safe by now, since every rank has just been heard from."""
        first = distributed.get_global_rank(self._group, 0)
        for weight in self._model.parameters():
            if weight.requires_grad:
                distributed.broadcast(weight.detach(), first, self._group)

    def leave(self) -> None:
        """Rank 0 may host the store, so it stays until the others have read their last."""
        with contextlib.suppress(RuntimeError):
            keys = [f"left/{rank}" for rank in range(self._size)]
            self._store.set(keys[self.rank], "")
            if self.rank == 0:
                self._store.wait(keys, self._patience)

    def _post(self, message: dict[str, Any]) -> list[str]:
        self._exchanges += 1
        keys = [f"{self._exchanges}/{rank}" for rank in range(self._size)]
        self._store.set(keys[self.rank], json.dumps(message))
        return keys


def torch_replicas(model: nn.Module) -> Replicas | None:
    """`model` may be the wrapper or a module inside it, which does not know that it is wrapped."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return None
    own = set(map(id, model.parameters()))
    for each in gc.get_objects():
        is_wrapper = issubclass(type(each), DistributedDataParallel)
        if is_wrapper and own.intersection(map(id, each.parameters())):
            return TorchReplicas(model, each.process_group)
    return None
