"""The copies of a model in a job of several processes, for changing them all alike or none."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from critlab.errors import CritlabError
from critlab.models.model import OwnModel

PATIENCE = 20  # seconds, for the other processes to make the same call


class Replicas(ABC):
    rank: int

    @abstractmethod
    def exchange(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        """Every rank's message, by way of JSON."""

    @abstractmethod
    def share_weights(self) -> None:
        """Gives every rank the trainable weights of rank 0."""

    def report(self, failure: str) -> None:
        """The others see it at their next exchange."""
        self.exchange({"failure": failure})

    def leave(self) -> None:  # noqa: B027  (few need it)
        """After the last exchange."""

    def from_first(self, value: Any) -> Any:
        messages = self.exchange({"value": value})
        for rank, message in enumerate(messages):
            if failure := message.get("failure"):
                raise _OtherFailed(f"Nothing was changed, as rank {rank} failed: {failure}")
        return messages[0]["value"]

    @contextlib.contextmanager
    def all_or_none(self) -> Iterator[None]:
        """An error on one rank is an error on all."""
        with contextlib.ExitStack() as stack:
            stack.callback(self.leave)
            try:
                yield
            except _OtherFailed:
                raise
            except BaseException as error:
                with contextlib.suppress(Exception):  # the link may be what failed
                    self.report(str(error) or type(error).__name__)
                raise
            self.from_first(None)


class _OtherFailed(CritlabError):
    pass


class _Alone(Replicas):
    rank = 0

    def exchange(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        return [message]

    def share_weights(self) -> None:
        pass


def replicas_of(model: OwnModel) -> Replicas:
    """Waits for the other processes, if there are any, to ask for theirs."""
    if model.adapter.framework == "torch":
        from critlab.models.torch.replicas import torch_replicas

        return torch_replicas(model.original) or _Alone()
    if model.adapter.framework == "keras":
        from critlab.models.keras.replicas import keras_replicas

        return keras_replicas(model.original) or _Alone()
    return _Alone()
