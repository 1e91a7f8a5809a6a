"""Training data as users pass it, as a few batches. Whatever gave them is left as it was."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from critlab.errors import InputError
from critlab.models.inputs import arrays_in, map_arrays

TARGET_KEYS = ("labels", "label", "targets", "target", "y")
_MOST_VALUES = 2**28  # held in all batches. Past that, the first ones are used again
_FEW_TARGETS = 1024
_FORMS = "(inputs, targets), a DataLoader, a tf.data.Dataset or a list of batches"


class Batch(NamedTuple):
    inputs: Any
    target: Any  # None if there is none
    target_key: str | None = None  # where a dict had it
    weights: Any = None  # of the samples, as Keras takes them


class Batches(NamedTuple):
    drawn: list[Batch]
    per_epoch: int | None


def is_whole(data: Any) -> bool:
    """Whether these are all the samples at once, and not batches."""
    if isinstance(data, list):  # as `next(iter(loader))` gives
        return len(data) == 2 and all(hasattr(each, "shape") for each in data)
    return isinstance(data, tuple | Mapping) or hasattr(data, "shape")


def cut_into_batches(data: Any, size: int, count: int, seed: int, weighted: bool) -> Batches:
    """Shuffled, as training would have them."""
    data = map_arrays(_as_array, data)
    if isinstance(data, tuple):
        data = tuple(np.asarray(each) if _is_numbers(each) else each for each in data)
    lengths = {int(each.shape[0]) for each in arrays_in(data) if len(each.shape)}
    if len(lengths) != 1 or 0 in lengths:
        found = f"has arrays of {sorted(lengths)} rows" if lengths else "holds no arrays"
        raise InputError(
            f"The data {found}: pass inputs and targets with a row for each sample, or a list of"
            " ready batches."
        )
    (total,) = lengths
    size, random = min(size, total), np.random.default_rng(seed)
    epochs = (random.permutation(total) for _ in itertools.count())
    picks = (order[i : i + size] for order in epochs for i in range(0, total - size + 1, size))

    first = next(picks)
    # One NaN anywhere would end the real run, so the rehearsal is made to meet it.
    if gaps := _rows_with_gaps(data):
        first[-1] = gaps[0]
    chosen = itertools.chain([first], picks)
    source = (map_arrays(functools.partial(_rows, rows=rows), data) for rows in chosen)
    return Batches(first_batches(source, count, weighted).drawn, math.ceil(total / size))


def _rows_with_gaps(arrays: Any) -> list[int]:
    """Of each array that has a NaN, its first such row. Huge and sparse ones are not searched."""
    found = []
    for array in arrays_in(arrays):
        is_dense = isinstance(array, np.ndarray) or "strided" in str(getattr(array, "layout", ""))
        if is_dense and "float" in str(array.dtype) and 1 < math.prod(array.shape) <= _MOST_VALUES:
            highest = array.max()  # NaN if any is, and far quicker than a test of each
            if highest != highest:
                found.append((array != array).reshape(len(array), -1).any(1).tolist().index(True))
    return found


def _is_numbers(values: Any) -> bool:
    return isinstance(values, list) and bool(values) and not arrays_in(values)


def _rows(array: Any, rows: Any) -> Any:
    return array[rows] if len(array.shape) else array


def _as_array(array: Any) -> Any:
    """Tables and TensorFlow's tensors cannot be indexed by rows."""
    is_tensorflow = type(array).__module__.startswith("tensorflow")
    return np.asarray(array) if is_tensorflow or hasattr(array, "iloc") else array


def telling_targets(batches: list[Batch]) -> float:
    """In a batch, on average: those unlike the commonest, which with rare positives are few."""
    arrays = [each for batch in batches for each in arrays_in(batch.target)]
    if not arrays or math.prod(arrays[0].shape) > _FEW_TARGETS:
        return math.inf
    values = Counter(value for each in arrays for value in np.ravel(_as_array(each).tolist()))
    unlike = values.total() - max(values.values(), default=0)
    return unlike / len(batches) or math.inf  # no length of trial helps if all are alike


def require_repeatable(data: Any) -> None:
    if isinstance(data, Iterator):
        raise InputError(
            "Checking would use up this iterator's first batches: pass what it came from, or a list"
            " of batches."
        )
    if not isinstance(data, Iterable) or isinstance(data, str | bytes):
        raise InputError(f"The data must be {_FORMS}, not {type(data).__name__}.")


def first_batches(source: Iterable[Any], count: int, weighted: bool) -> Batches:
    """At most `count`. If `weighted`, the last of three parts is the samples' weights."""
    drawn, values = [], 0
    for each in itertools.islice(source, count):
        drawn.append(_split(each, weighted))
        values += sum(math.prod(array.shape) for array in arrays_in(each))
        if values > _MOST_VALUES:
            break
    if not drawn or not arrays_in(drawn[0].inputs):
        raise InputError(f"The data gave no batch of arrays: pass {_FORMS}.")
    drawn.sort(key=lambda each: not _rows_with_gaps(each))  # a NaN is met at once
    try:
        return Batches(drawn, len(source) if isinstance(source, Sized) else None)
    except TypeError:  # a stream's loader has the method, but no length
        return Batches(drawn, None)


def _split(batch: Any, weighted: bool) -> Batch:
    if isinstance(batch, Mapping):
        key = next((key for key in TARGET_KEYS if key in batch), None)
        inputs = {name: value for name, value in batch.items() if name != key}
        return Batch(inputs, batch[key] if key else None, key)
    if not isinstance(batch, list | tuple):
        return Batch(batch, None)
    if weighted and len(batch) == 3:
        return Batch(batch[0], batch[1], weights=batch[2])
    if len(batch) <= 2:
        return Batch(batch[0] if batch else (), batch[1] if len(batch) == 2 else None)
    return Batch(tuple(batch[:-1]), batch[-1])
