"""What the training loop needs of a network: a built-in one, or a user's from --model."""

import importlib.util
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from critlab.config import Config
from critlab.data import Dataset
from critlab.errors import InputError
from critlab.session.records import Session, Snapshot, recorded


class Trainee(Protocol):
    config: Config
    data: Dataset
    steps_per_epoch: int
    total_steps: int
    before_nan: Snapshot | None  # a reading from when a loss was not finite, if it takes one

    @property
    def step(self) -> int: ...

    def describe(self) -> Session:
        """The session before its first snapshot."""

    def train(self, steps: int) -> NDArray[np.float32]:
        """Each step's loss. How steps are grouped into calls never changes the result."""

    def snapshot(self, maps: bool = False) -> Snapshot: ...

    def light_reading(self) -> Snapshot: ...

    def state(self) -> dict[str, NDArray[Any]]:
        """What a run needs to go on, on any device."""

    def restore(self, state: dict[str, NDArray[Any]]) -> None: ...


def open_experiment(config: Config, announce: Callable[[str], None] = lambda _: None) -> Trainee:
    """Checks all of a run's input, and raises InputError before any long work."""
    if not config.model:
        from critlab.runs.experiment import Experiment

        return Experiment(config, announce)
    require_torch(announce)
    from critlab.runs.model.experiment import ModelExperiment

    return ModelExperiment(config, announce)


def require_torch(announce: Callable[[str], None]) -> None:
    if importlib.util.find_spec("torch") is None:
        raise InputError("--model trains with PyTorch, the `torch` extra: pip install torch")
    announce("Loading PyTorch")


def describe_data(session: Session, data: Dataset) -> None:
    """The classes, and the test scores of the best constant prediction."""
    session.classes = list(data.classes)
    if not data.classes:
        session.constant_loss = recorded(float(data.y_test.var(axis=0, dtype=np.float64).mean()))
        return
    shares = np.bincount(data.y_test) / len(data.y_test)
    shares = shares[shares > 0]
    session.constant_loss = recorded(-float(shares @ np.log(shares)))
    session.constant_accuracy = recorded(float(shares.max()))
