"""Aligned arrays that are reused as soon as they are dropped."""

import ctypes
import math
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_CACHE_LINE = 64


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An uninitialised array whose vectors never straddle two cache lines.

    There is room after it for the rest of a last, partial vector.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 2 * _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


class Pool:
    """Hands out the most recently freed buffer of a size.

    That one has no page faults left, and may still be in cache.
    """

    def __init__(self) -> None:
        self._free: defaultdict[int, list[memoryview]] = defaultdict(list)
        self._leases: dict[int, weakref.ref[Any]] = {}  # a reference must live to call back

    def empty(self, shape: tuple[int, ...], dtype: type[np.generic] = np.float32) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        free = self._free[size]
        buffer = free.pop() if free else aligned((size,), np.uint8).data
        # Every view of `lease` keeps it alive, since NumPy stops at an owner that is no array.
        lease = np.frombuffer(buffer, dtype)
        self._leases[id(buffer)] = weakref.ref(lease, lambda _: free.append(buffer))
        return lease.reshape(shape)


def unowned(array: NDArray[Any]) -> NDArray[Any]:
    """The same memory, without keeping it from going back to its pool."""
    memory = (ctypes.c_char * array.nbytes).from_address(array.ctypes.data)
    return np.frombuffer(memoryview(memory), array.dtype).reshape(array.shape)
