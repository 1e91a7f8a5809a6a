"""From a source to a data set: choose rows, resize, scale and standardise."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.config.schema import Config
from critlab.data.dataset import Dataset, Scaling
from critlab.data.labels import encode_labels
from critlab.data.memory import require_memory
from critlab.data.resize import area_mean
from critlab.data.source import Source, describe_shape
from critlab.data.split import Rows, choose_rows
from critlab.data.targets import ranges, standardized, target_values
from critlab.errors import InputError

_CHUNK_VALUES = 1 << 17  # temporaries of this size stay in the cache
_MOST_DIGITS = 10  # more classes than this, all numbers, may be a count or an age


def refuse_table_options(config: Config) -> None:
    """For data that is no CSV table."""
    if config.label or config.drop:
        flag = "--label" if config.label else "--drop"
        raise InputError(
            f"{flag} picks columns of a CSV table, and {config.data} is none. Leave it out."
        )


def prepare(source: Source, config: Config) -> Dataset:
    if config.is_regression:
        values = target_values(source)
        return assemble(source, config, values, (), *choose_rows(source, ranges(values), config))
    y, classes = encode_labels(source)
    train, test, note = choose_rows(source, y, config)
    return assemble(source, config, y, classes, train, test, note)


def assemble(
    source: Source,
    config: Config,
    y: NDArray[Any],
    classes: tuple[str, ...],
    train: Rows,
    test: Rows,
    note: str = "",
) -> Dataset:
    """The data set of rows that are already chosen. With no classes, `y` holds targets."""
    shape = _target_shape(source, config.grid)
    count = len(train) + len(test)
    require_memory(
        4 * count * math.prod(shape),
        f"{source.name} at {count:,} samples of {describe_shape(shape)}",
        "Lower --n-train, --n-test or --grid.",
    )
    x_train, x_test = _inputs(source, train, shape), _inputs(source, test, shape)
    fill = _fill_gaps(x_train, x_test) if source.features else None
    divisor = source.parts[0].divisor
    mean, deviation = np.zeros(()), np.ones(())
    if config.standardize:
        # Flattened bytes are pixels too: by its own deviation, a rarely lit one would be huge.
        per_column = source.is_table and divisor == 1
        try:
            with np.errstate(over="raise"):
                mean, deviation = _standardize(x_train, x_test, per_column)
        except FloatingPointError:
            raise InputError(
                f"{source.name}: a test value is so far from the training set that it overflows "
                "float32 when standardised. Remove the outlier."
            ) from None
    notes = [*source.notes, note]
    if source.label:
        hint = "" if config.label else "; --label picks another"
        kind = f"with {len(classes):,} classes" if classes else f"from {y.min():g} to {y.max():g}"
        notes.insert(0, f"The label is {source.label}, {kind}{hint}.")
    if source.shape[0] != source.shape[1] and config.grid:
        notes.append(f"--grid stretches its {describe_shape(source.shape)} to a square.")
    if source.label and len(classes) > _MOST_DIGITS and all(map(str.isdecimal, classes)):
        notes.insert(1, "If the label is a quantity, --loss squared predicts it as one.")
    y_train, y_test, target_scaling = y[train], y[test], None
    if classes:
        notes += _class_notes(y, y_train, y_test, classes)
    else:
        y_train, y_test, target_scaling = standardized(source, y_train, y_test)
        notes.append(_target_note(target_scaling))
    return Dataset(
        x_train,
        y_train,
        x_test,
        y_test,
        classes,
        Scaling(np.asarray(mean * divisor), np.asarray(deviation * divisor)),
        tuple(filter(None, notes)),
        features=source.features,
        fill=fill,
        target_scaling=target_scaling,
    )


def _class_notes(
    y: NDArray[np.int32],
    y_train: NDArray[np.int32],
    y_test: NDArray[np.int32],
    classes: tuple[str, ...],
) -> Iterator[str]:
    sizes = np.bincount(y)
    if (sizes == 1).any() and np.median(sizes) >= 5:
        yield f"Only one sample has the label {classes[np.argmax(sizes == 1)]!r}."
    unseen = y_test[np.bincount(y_train, minlength=len(classes))[y_test] == 0]
    if len(unseen):
        yield (
            f"No training sample has the class of {len(unseen):,} test samples, "
            f"such as {classes[unseen[0]]!r}."
        )


def _target_note(scaling: Scaling) -> str:
    if len(scaling.scale) > 1:
        return f"The loss is the mean squared error of {len(scaling.scale):,} standardised targets."
    return (
        "The loss is the mean squared error of the standardised target: "
        f"1 is an error of {scaling.scale[0]:.4g} in the file's units."
    )


def _target_shape(source: Source, grid: int | None) -> tuple[int, int, int]:
    if grid is None:
        return source.shape
    if source.is_table:
        raise InputError(
            f"--grid resizes images, but {source.name} is a table of "
            f"{describe_shape(source.shape)}. Leave --grid out."
        )
    return grid, grid, source.shape[2]


def _chunks(count: int, values_each: int) -> Iterator[slice]:
    step = max(1, _CHUNK_VALUES // values_each)
    return (slice(start, start + step) for start in range(0, count, step))


def _inputs(source: Source, rows: Rows, shape: tuple[int, int, int]) -> NDArray[np.float32]:
    inputs = np.empty((len(rows), *shape), np.float32)
    values_each = max(math.prod(shape), math.prod(source.shape))
    first = 0
    for part in source.parts:
        places = np.flatnonzero((rows >= first) & (rows < first + len(part.x)))
        for chunk in _chunks(len(places), values_each):
            raw = part.x[rows[places[chunk]] - first]
            inputs[places[chunk]] = (
                np.divide(raw, part.divisor, dtype=np.float32)
                if shape == source.shape
                else area_mean(raw, shape[0], part.divisor)
            )
        first += len(part.x)
    return inputs


def _fill_gaps(train: NDArray[np.float32], test: NDArray[np.float32]) -> NDArray[np.float64]:
    """Put each column's mean over the training set where it has NaN, and return the means."""
    means: NDArray[np.float64] = train.mean((0, 1, 2), np.float64)
    for index in np.flatnonzero(np.isnan(means)):
        column = train[..., index]
        known = column[~np.isnan(column)]
        means[index] = known.mean(dtype=np.float64) if len(known) else 0
    for inputs in (train, test):
        if np.isnan(inputs.min()):
            np.copyto(inputs, means, where=np.isnan(inputs))
    return means


def _standardize(
    train: NDArray[np.float32], test: NDArray[np.float32], per_column: bool
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Shift and scale both in place by the training set's mean and deviation, and return those.

    What is constant is only shifted.
    """
    columns = train.shape[3] if per_column else 1
    train_rows, test_rows = train.reshape(-1, columns), test.reshape(-1, columns)
    mean = train_rows.mean(0, dtype=np.float64)
    squares = np.zeros(columns)
    for chunk in _chunks(len(train_rows), columns):
        centred = train_rows[chunk] - mean
        squares += np.einsum("ij,ij->j", centred, centred)
    deviation = np.sqrt(squares / len(train_rows))
    deviation = np.where(deviation > 1e-12 * np.abs(mean), deviation, 1)
    scale = 1 / deviation
    for rows in (train_rows, test_rows):
        for chunk in _chunks(len(rows), columns):
            rows[chunk] = (rows[chunk] - mean) * scale
    return (mean, deviation) if per_column else (mean.reshape(()), deviation.reshape(()))
