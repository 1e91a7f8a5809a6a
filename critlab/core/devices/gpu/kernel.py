"""What all GPU kernels are built from.

A kernel takes flat arrays, int64s and float32s, as its annotations say, on a one-dimensional grid.
CUDA's thread blocks are called CTAs here, since a block is a layer. Unless a kernel says
otherwise, a CTA is GROUPS groups of LANES threads, so that a group reads 64 consecutive bytes.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar, cast

import numpy as np
from numba import cuda

from critlab.core.devices.interface import LANES

Floats: TypeAlias = Annotated[Any, "float32"]
Doubles: TypeAlias = Annotated[Any, "float64"]
Labels: TypeAlias = Annotated[Any, "int32"]
Counter: TypeAlias = Annotated[Any, "int64"]
Words: TypeAlias = Annotated[Any, "uint16"]

real: Any = np.float32
double: Any = np.float64
# Numba widens integers to 64 bits, which costs a GPU two instructions for each. Cutting a result
# back lets the compiler work in 32 throughout.
narrow: Any = np.int32
# A signed index into a shared array is tested for wrapping round, which rules out vector loads.
unsigned: Any = np.uint64
# Given a literal 0, Numba compiles a device function twice: for that value and for any integer.
ZERO: Any = np.int64(0)

GROUPS = 16
THREADS = GROUPS * LANES
# Rows are one longer than they need be, so that a column also lies in distinct banks.
SCRATCH = GROUPS * (LANES + 1)
# Features that a thread loads before it stores any. The compiler must assume that arrays overlap,
# so a loop that alternated would wait for memory at every turn.
RUN = 8
SPAN = RUN * GROUPS  # the features that such a CTA covers

Function = TypeVar("Function", bound=Callable[..., Any])
Plan = TypeVar("Plan", bound=tuple[int, ...])


@dataclass(frozen=True, eq=False)
class Kernel:
    function: Callable[..., None]
    threads: int
    resident: int  # the CTAs that must fit on one multiprocessor, which limits their registers
    variant: tuple[object, ...] = ()  # what `function` has from its closure
    plan: tuple[int, ...] = ()  # what it has from `plan_reader`
    shared_bytes: int = 0  # of its one shared array of length 0, if it has that

    @property
    def name(self) -> str:
        return self.function.__name__.removeprefix("_")


def kernel(
    *variant: object, threads: int = THREADS, resident: int = 1
) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, threads, resident, variant)


def device_function(function: Function) -> Function:
    return cast(Function, cuda.jit(device=True)(function))


def plan_reader(kind: type[Plan]) -> Callable[[], Plan]:
    """A device function that gives its kernel's plan: a named tuple of integers.

    To Numba they are unknown, so it compiles the kernel once for all plans. To NVVM, which is much
    quicker, they are constants, so it unrolls loops and keeps local arrays in registers.
    """
    result = cuda.types.NamedUniTuple(cuda.types.int64, len(kind.__annotations__), kind)
    return cast(Callable[[], Plan], cuda.declare_device(kind.__name__, result(), abi="c"))


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


@contextmanager
def collector_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def unrolled(body: Callable[..., None], count: int) -> Callable[..., None]:
    """A device function of (ZERO, state) that calls `body(i, state)` for each i < count.

    The compiler declines to unroll a long loop, and then cannot keep its arrays in registers.
    Each factor of four in `count` is one more function to compile, so give `body` the short loops.
    """
    run, stride = device_function(body), 1
    while stride < count:
        run, stride = _four_times(run, stride, count), 4 * stride
    return run


def _four_times(run: Callable[..., None], stride: int, count: int) -> Callable[..., None]:
    def four_times(first: int, state: Any) -> None:
        run(first, state)
        if first + stride < count:
            run(first + stride, state)
        if first + 2 * stride < count:
            run(first + 2 * stride, state)
        if first + 3 * stride < count:
            run(first + 3 * stride, state)

    return device_function(four_times)


@device_function
def within(index: int, size: int) -> bool:
    return bool((narrow(index) >= 0) & (narrow(index) < size))


@device_function
def split(index: int, size: int) -> tuple[int, int]:
    """divmod for 0 ≤ index < 2³¹. The masks tell the compiler that 32 unsigned bits will do."""
    index &= 0x7FFFFFFF
    size &= 0x7FFFFFFF
    return index // size, index % size


@device_function
def total(scratch: Any, value: float, key: int, slot: int) -> float:
    """The sum of `value` over the 16 threads that share `key`, in the order of their slots.

    Every thread of the CTA must call it.
    """
    cuda.syncthreads()
    scratch[unsigned(slot * (LANES + 1) + key)] = value
    cuda.syncthreads()
    result: float = scratch[unsigned(key)]
    for other in range(1, 16):
        result += scratch[unsigned(other * (LANES + 1) + key)]
    return result
