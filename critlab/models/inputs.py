"""Probe inputs as users pass them: an array, several arguments, or a dict of them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from critlab.errors import InputError
from critlab.models.interface import NotDivisible
from critlab.models.memory import is_out_of_memory

_FORMS = "an array or tensor with one row for each sample, or a tuple or dict of them"


def map_arrays(function: Callable[[Any], Any], inputs: Any) -> Any:
    """The same nesting, with `function` applied to every array."""
    if isinstance(inputs, Mapping):
        return {name: map_arrays(function, value) for name, value in inputs.items()}
    if isinstance(inputs, list | tuple):
        mapped = [map_arrays(function, value) for value in inputs]
        if hasattr(inputs, "_make"):  # a named tuple, such as a packed sequence
            return inputs._make(mapped)
        return mapped if isinstance(inputs, list) else tuple(mapped)
    return function(inputs) if hasattr(inputs, "shape") else inputs


def arrays_in(inputs: Any) -> list[Any]:
    found: list[Any] = []
    map_arrays(found.append, inputs)
    return found


def names_in(inputs: Any, arguments: Sequence[str] = ()) -> Iterator[str]:
    """One for each array: its key, or its argument's name, or its position, joined by dots."""
    if isinstance(inputs, Mapping):
        arguments, inputs = list(inputs), list(inputs.values())
    if isinstance(inputs, list | tuple):
        for index, value in enumerate(inputs):
            own = arguments[index] if index < len(arguments) else index
            yield from (f"{own}.{inner}".rstrip(".") for inner in names_in(value))
    elif hasattr(inputs, "shape"):
        yield ""


class ProbeInputs:
    """A private copy of the first `limit` samples, so that training cannot change them."""

    def __init__(self, inputs: Any, limit: int, copy: Callable[[Any], Any]) -> None:
        self._given = map_arrays(lambda each: each.to_numpy() if _is_table(each) else each, inputs)
        self._limit, self._copy = limit, copy
        shapes = [array.shape for array in arrays_in(self._given) if len(array.shape)]
        if not shapes:
            raise InputError(f"The inputs must be {_FORMS}, not {type(inputs).__name__}.")
        self._shape = tuple(map(int, shapes[0]))
        if not self._shape[0]:
            raise InputError("The inputs hold no samples: pass a batch, such as x[:256].")
        self.divisible, self._axis, self._as_one = True, -1, False
        self.cut_along(0)
        for array in arrays_in(self._inputs):
            if not _is_sparse(array) and bool((array != array).any()):
                raise InputError("The inputs hold NaN: remove or fill in those values.")

    def possible_axes(self) -> range:
        """Samples come first, or second as in a sequence-first batch."""
        if not self.divisible or any(map(_is_sparse, arrays_in(self._given))):
            return range(0)
        first = next(array for array in arrays_in(self._given) if len(array.shape))
        is_table = len(self._shape) == 2 and "float" in str(first.dtype)
        return range(1 if is_table else min(2, len(self._shape)))

    def cut_along(self, axis: int) -> None:
        """An array with no axis of that length, such as a mask for all samples, is kept whole."""
        if axis == self._axis:
            return
        total = self._shape[axis]
        self._axis, self.count = axis, min(self._limit, total)
        self._axes: dict[int, int] = {}

        def own(array: Any) -> Any:
            axes = [each for each in (axis, 0) if tuple(array.shape[each : each + 1]) == (total,)]
            if not axes or _is_sparse(array):
                return self._copy(array)
            part = self._copy(_rows(array, axes[0], slice(self.count)))
            self._axes[id(part)] = axes[0]
            return part

        self._inputs = map_arrays(own, self._given)

    def keep_whole(self, as_one_sample: bool = False) -> None:
        """From now on, every batch is the one that the user gave."""
        if self.divisible:
            self._inputs, self._axes = map_arrays(self._copy, self._given), {}
        self.divisible, self._axis, self._as_one = False, 0, as_one_sample
        self.count = 1 if as_one_sample else self._shape[0]

    def take(self, rows: Sequence[int], convert: Callable[[Any], Any] = lambda array: array) -> Any:
        """Fresh copies of these rows, which wrap around if there are too few."""
        picked = [row % self.count for row in rows]

        def taken(array: Any) -> Any:
            axis = self._axes.get(id(array))
            return convert(array if axis is None else _rows(array, axis, picked))

        return map_arrays(taken, self._inputs)

    @contextlib.contextmanager
    def blaming_the_cut(self, *errors: type[Exception]) -> Iterator[None]:
        """These errors are the model's fault only on the batch that the user gave."""
        try:
            yield
        except errors as error:
            # With too little memory for some rows, there is too little for all.
            if self.divisible and not is_out_of_memory(error):
                raise NotDivisible from error
            raise

    def notes(self) -> list[str]:
        if self._as_one:
            return ["The inputs cannot be cut into samples, so they are one, as a graph is."]
        if not self.divisible:
            return ["The batch cannot be cut into rows, so every pass takes it as it was given."]
        return ["The model takes its samples along the inputs' second axis."] if self._axis else []


def _rows(array: Any, axis: int, rows: slice | list[int]) -> Any:
    return array[:, rows] if axis else array[rows]


def _is_sparse(array: Any) -> bool:
    return "sparse" in str(getattr(array, "layout", ""))


def _is_table(array: Any) -> bool:
    return hasattr(array, "to_numpy") and not isinstance(array, np.ndarray)
