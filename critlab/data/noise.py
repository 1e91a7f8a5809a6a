"""Standard Gaussian inputs with random labels, or a Gaussian target."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.config.schema import Config
from critlab.data.dataset import Dataset, Scaling
from critlab.data.memory import require_memory

_CLASSES = tuple("0123456789")
_STREAM = int.from_bytes(b"data")  # keeps these draws apart from the weights of the same seed


def noise(config: Config) -> Dataset:
    """A run that only measures gets an empty training set."""
    side = config.grid or (28 if config.arch == "lenet" else 14)
    shape = (1, 1, config.width) if config.arch == "mlp" else (side, side, 1)
    n_train = (config.n_train or 2_048) if config.epochs else 0
    n_test = config.n_test or max(256, config.probe_inputs)
    require_memory(
        4 * (n_train + n_test) * (math.prod(shape) + 1),
        f"Noise of {n_train + n_test:,} samples",
        "Lower --n-train, --n-test, --grid or --width.",
    )

    def draw(part: int, count: int) -> tuple[NDArray[np.float32], NDArray[Any]]:
        inputs, labels = (np.random.default_rng([config.seed, _STREAM, part, i]) for i in (0, 1))
        return (
            inputs.standard_normal((count, *shape), np.float32),
            labels.standard_normal((count, 1), np.float32)
            if config.is_regression
            else labels.integers(len(_CLASSES), size=count, dtype=np.int32),
        )

    unscaled = Scaling(np.zeros(()), np.ones(()))
    arrays = *draw(0, n_train), *draw(1, n_test)
    if config.is_regression:
        return Dataset(*arrays, (), unscaled, target_scaling=Scaling(np.zeros(1), np.ones(1)))
    return Dataset(*arrays, _CLASSES, unscaled)
