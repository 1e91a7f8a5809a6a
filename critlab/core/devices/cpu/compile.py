"""How CPU kernels and their helpers are compiled."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from critlab.core.devices.kernel_cache import cache_folder, caching_in

Function = TypeVar("Function", bound=Callable[..., Any])
Kernel = Callable[..., None]

# OpenMP's default is to spin for milliseconds at each barrier. That ruins a run that shares its
# cores with a viewer or another run; this still covers the gaps between one step's kernels.
_SPINS = "2000"


def thread_count() -> int:
    """Starts Numba's threads, and leaves the environment as other libraries should find it."""
    chosen = "GOMP_SPINCOUNT" in os.environ
    os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)
    try:
        return int(numba.get_num_threads())
    finally:
        if not chosen:
            del os.environ["GOMP_SPINCOUNT"]


def helper(function: Function) -> Function:
    """Make `function` callable from kernels. It allocates nothing, so it counts no references."""
    return cast(Function, register_jitable(_nrt=False, error_model="numpy")(function))


def reordering_helper(function: Function) -> Function:
    """A helper whose sums LLVM may reorder, so that it can vectorise them."""
    options = register_jitable(_nrt=False, error_model="numpy", fastmath={"reassoc", "contract"})
    return cast(Function, options(function))


def kernel(function: Kernel, variant: str = "") -> Kernel:
    """Compile on first use and cache on disk. Its `prange` loop, if any, runs on all threads.

    Kernels made by one factory need a `variant`, or their cached symbols could collide.
    """
    function.__qualname__ += variant
    threaded = "prange" in function.__code__.co_names
    with caching_in(cache_folder("cpu"), numba.config):
        options = numba.njit(cache=True, nogil=True, parallel=threaded, error_model="numpy")
        return cast(Kernel, options(function))


@helper
def signed(index: int) -> int:
    """A `prange` index is unsigned, and Numba makes a float of its sum with a signed integer."""
    return int(np.int64(index))


@helper
def parts_of(total: int, largest: int) -> int:
    """The fewest parts of at most `largest` that make up `total`."""
    return (total + largest - 1) // largest


@helper
def part(index: int, parts: int, total: int) -> tuple[int, int]:
    """Start and length of one of `parts` nearly equal parts of `total`."""
    start = signed(index) * total // parts
    return start, (signed(index) + 1) * total // parts - start
