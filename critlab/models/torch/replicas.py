"""The replicas of a DistributedDataParallel model, for changing them all alike or none.

They talk through the job's key-value store. A collective would hang if one rank never came.
"""

import contextlib
import gc
import json
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from critlab.errors import CritlabError, InputError

_PATIENCE = timedelta(seconds=20)  # for the other ranks to make the same call
_LONGEST_WORK = timedelta(days=1)


def _within(prefix: str, store: Any) -> Any:
    return distributed.PrefixStore(prefix, store)  # type: ignore[attr-defined]


class Replicas:
    def __init__(self, group: Any) -> None:
        """Waits for every rank of `group` to do the same."""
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
                self._store.wait(["met"], _PATIENCE)
        meetings.compare_set("number", str(number), str(number + 1))
        if self._store.compare_set("met", "", "yes" if everyone else "no") != b"yes":
            raise InputError(
                f"Not all {self._size} ranks called `tune` within {_PATIENCE.seconds} s, so nothing"
                " was changed: the replicas would differ. Call it on every rank, after a barrier,"
                " or before the model is wrapped in DistributedDataParallel."
            )

    def from_first(self, value: Any) -> Any:
        """The `value` of rank 0, by way of JSON."""
        keys = self._post({"value": value})
        self._store.wait(keys, _LONGEST_WORK)
        posts = [json.loads(self._store.get(key)) for key in keys]
        for rank, post in enumerate(posts):
            if "failure" in post:
                raise CritlabError(f"Nothing was changed, as rank {rank} failed: {post['failure']}")
        return posts[0]["value"]

    @contextlib.contextmanager
    def all_or_none(self) -> Iterator[None]:
        """An error on one rank is an error on all."""
        try:
            yield
        except BaseException as error:
            with contextlib.suppress(RuntimeError):  # the store may be what failed
                self._post({"failure": str(error) or type(error).__name__})
            raise
        self.from_first(None)

    def leave(self) -> None:
        """Rank 0 may host the store, so it stays until the others have read their last."""
        with contextlib.suppress(RuntimeError):
            keys = [f"left/{rank}" for rank in range(self._size)]
            self._store.set(keys[self.rank], "")
            if self.rank == 0:
                self._store.wait(keys, _PATIENCE)

    def _post(self, message: dict[str, Any]) -> list[str]:
        self._exchanges += 1
        keys = [f"{self._exchanges}/{rank}" for rank in range(self._size)]
        self._store.set(keys[self.rank], json.dumps(message))
        return keys


def replicas_of(model: nn.Module) -> Replicas | None:
    """`model` may be the wrapper or a module inside it, which does not know that it is wrapped."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return None
    own = set(map(id, model.parameters()))
    for each in gc.get_objects():
        is_wrapper = issubclass(type(each), DistributedDataParallel)
        if is_wrapper and own.intersection(map(id, each.parameters())):
            return Replicas(each.process_group)
    return None
