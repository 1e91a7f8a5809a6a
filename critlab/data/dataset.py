"""A data set ready for training."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `critlab.data.fingerprint` starts without NumPy
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Scaling:
    """network input = (value in the file - offset) / scale: /255 and standardisation in one.

    Each array has shape () or (features,). Resizing by --grid commutes with this.
    """

    offset: NDArray[np.float64]
    scale: NDArray[np.float64]


@dataclass(frozen=True)
class Dataset:
    """Inputs are C-ordered (N, height, width, channels); a table of F features is (N, 1, 1, F)."""

    x_train: NDArray[np.float32]
    y_train: NDArray[Any]  # int32 indices into `classes`; for a regression, float32 (N, outputs)
    x_test: NDArray[np.float32]
    y_test: NDArray[Any]
    classes: tuple[str, ...]  # none for a regression
    scaling: Scaling
    notes: tuple[str, ...] = ()  # choices made in reading it that its user should know of
    checksum: int | None = None  # of a user's file, which unlike a named set may change
    # For a CSV table, one entry for each input. A column of words gives a 0/1 input for each
    # word, named as in "island=Biscoe". `fill` stands for a gap, before `scaling` is applied.
    features: tuple[str, ...] = ()
    fill: NDArray[np.float64] | None = None

    target_scaling: Scaling | None = None  # of a regression's y, with arrays shaped (outputs,)

    @property
    def outputs(self) -> int:
        return len(self.classes) or self.y_test.shape[1]

    @property
    def shape(self) -> tuple[int, int, int]:
        _, height, width, channels = self.x_test.shape
        return height, width, channels
