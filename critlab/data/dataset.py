"""A data set ready for training."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Dataset:
    """Inputs are C-ordered (N, height, width, channels); a table of F features is (N, 1, 1, F)."""

    x_train: NDArray[np.float32]
    y_train: NDArray[np.int32]  # indices into `classes`
    x_test: NDArray[np.float32]
    y_test: NDArray[np.int32]
    classes: tuple[str, ...]
    notes: tuple[str, ...] = ()  # choices made in reading it that its user should know of
    checksum: int | None = None  # of a user's file, which unlike a named set may change

    @property
    def shape(self) -> tuple[int, int, int]:
        _, height, width, channels = self.x_test.shape
        return height, width, channels
