"""From labels as a file has them to the targets of a regression."""

import numpy as np
from numpy.typing import NDArray

from critlab.data.dataset import Scaling
from critlab.data.source import Source
from critlab.errors import InputError

_RANGES = 10


def has_classes(name: str) -> InputError:
    return InputError(
        f"--loss squared fits numbers, and the labels of {name} are classes. Leave it out, or "
        "give a CSV or an .npz whose label is a quantity."
    )


def target_values(source: Source) -> NDArray[np.float64]:
    """Of every sample of all parts: (N, outputs)."""
    if source.class_names or any(part.labels.dtype.kind not in "biuf" for part in source.parts):
        raise has_classes(source.name)
    parts = [part.labels.reshape(len(part.labels), -1) for part in source.parts if len(part.labels)]
    if not parts:
        raise InputError(f"{_subject(source)} is blank throughout. Give it a number in each row.")
    if parts[0].shape[1] != parts[-1].shape[1]:
        raise InputError(
            f"{source.name}: training samples have {parts[0].shape[1]:,} targets each, but test "
            f"samples {parts[-1].shape[1]:,}. Give both as many."
        )
    values = np.concatenate(parts, dtype=np.float64)
    if (huge := np.abs(values) > np.finfo(np.float32).max).any():
        raise InputError(
            f"{_subject(source)} holds {values[huge][0]:g}, which is too large for float32. "
            "Mend or rescale it."
        )
    return values


def ranges(values: NDArray[np.float64]) -> NDArray[np.int32]:
    """Which tenth of the first target each sample is in. A split treats these as classes."""
    edges = np.quantile(values[:, 0], np.arange(1, _RANGES) / _RANGES)
    return np.searchsorted(edges, values[:, 0]).astype(np.int32)


def standardized(
    source: Source, train: NDArray[np.float64], test: NDArray[np.float64]
) -> tuple[NDArray[np.float32], NDArray[np.float32], Scaling]:
    """By the training set's mean and deviation. A constant among several is only shifted."""
    varies = np.ptp(train, axis=0) > 0
    if not varies.any():
        other = ", or choose another column with --label" if source.label else ""
        raise InputError(
            f"{_subject(source)} is {train[0, 0]:g} for every training sample. "
            f"Give one that varies{other}."
        )
    scaling = Scaling(train.mean(0), np.where(varies, train.std(0), 1))
    with np.errstate(all="ignore"):
        y_train, y_test = (
            ((part - scaling.offset) / scaling.scale).astype(np.float32) for part in (train, test)
        )
        if not all(np.isfinite(np.square(y)).all() for y in (y_train, y_test)):
            raise InputError(
                f"{_subject(source)} has a value so far from the others that its squared error "
                "overflows float32. Remove the outlier."
            )
    return y_train, y_test, scaling


def _subject(source: Source) -> str:
    return f"{source.name}: {source.label or 'the target'}"
