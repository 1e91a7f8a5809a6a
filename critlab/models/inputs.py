"""Probe inputs as users pass them: an array, several arguments, or a dict of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from critlab.errors import InputError

_FORMS = "an array or tensor with one row for each sample, or a tuple or dict of them"


def map_arrays(function: Callable[[Any], Any], inputs: Any) -> Any:
    """The same nesting, with `function` applied to every array."""
    if isinstance(inputs, Mapping):
        return {name: map_arrays(function, value) for name, value in inputs.items()}
    if isinstance(inputs, list | tuple):
        mapped = [map_arrays(function, value) for value in inputs]
        return mapped if isinstance(inputs, list) else tuple(mapped)
    return function(inputs) if hasattr(inputs, "shape") else inputs


def arrays_in(inputs: Any) -> list[Any]:
    found: list[Any] = []
    map_arrays(found.append, inputs)
    return found


class ProbeInputs:
    """A private copy of the first `limit` samples, so that training cannot change them."""

    def __init__(self, inputs: Any, limit: int, copy: Callable[[Any], Any]) -> None:
        inputs = map_arrays(lambda array: array.to_numpy() if _is_table(array) else array, inputs)
        batched = [array for array in arrays_in(inputs) if len(array.shape)]
        if not batched:
            raise InputError(f"The inputs must be {_FORMS}, not {type(inputs).__name__}.")
        self._total = int(batched[0].shape[0])
        if not self._total:
            raise InputError("The inputs hold no samples: pass a batch, such as x[:256].")
        self.count = min(limit, self._total)
        self._batched: set[int] = set()
        self._inputs = map_arrays(lambda array: self._own(array, copy), inputs)
        for array in arrays_in(self._inputs):
            if bool((array != array).any()):
                raise InputError("The inputs hold NaN: remove or fill in those values.")

    def _own(self, array: Any, copy: Callable[[Any], Any]) -> Any:
        """An array of another length, such as an attention mask for all samples, is kept whole."""
        if tuple(array.shape[:1]) != (self._total,):
            return copy(array)
        own = copy(array[: self.count])
        self._batched.add(id(own))
        return own

    def take(self, rows: range, convert: Callable[[Any], Any] = lambda array: array) -> Any:
        """Fresh copies of these rows, which wrap around if there are too few."""
        picked = [row % self.count for row in rows]
        return map_arrays(
            lambda array: convert(array[picked] if id(array) in self._batched else array),
            self._inputs,
        )

    def rows_for_tracing(self) -> range:
        """A batch whose size no other axis is likely to have, to find the batch axis by."""
        sizes = {size for array in arrays_in(self._inputs) for size in array.shape[1:]}
        return range(next((count for count in (5, 7, 11) if count not in sizes), 13))


def _is_table(array: Any) -> bool:
    return hasattr(array, "to_numpy") and not isinstance(array, np.ndarray)
