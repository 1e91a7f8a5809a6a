"""The GPU device on numba-cuda's simulator. Needs NUMBA_ENABLE_CUDASIM=1 before Numba is imported.

The simulator's own scheduler polls one system thread per GPU thread, which takes a second for each
CTA. This one runs each GPU thread up to its next barrier in turn. That is far faster, and the worst
order for a missing barrier. It also fills fresh arrays with NaN and checks every index and type.
"""

import functools
import itertools
import sys
import threading
import typing

import numpy as np
from greenlet import getcurrent, greenlet
from numba import cuda
from numba.cuda.simulator import kernel as launcher
from numba.cuda.simulator import kernelapi

from critlab.core.devices.gpu.device import GpuDevice
from critlab.core.devices.gpu.kernel import total
from critlab.core.devices.gpu.runtime import Runtime
from tests.devices.gpu.standin import Cupy

_FINISHED = "the end"
_SCHEDULER = getcurrent()
_shared = {}
_reversed = itertools.cycle([False, True])


def _serve(work):
    """A GPU thread. It is kept for the next CTA, since making one costs more than most kernels."""
    with np.errstate(all="ignore"):
        while True:
            work()
            work = _SCHEDULER.switch(_FINISHED)


@functools.cache
def _thread(index):
    return kernelapi.Dim3(index, 0, 0), greenlet(_serve, _SCHEDULER)


class Cta:
    def __init__(self, function, grid, block, debug):
        self.function, self.size = function, block[0]

    def run(self, position, *arguments):
        here = threading.current_thread()
        here.blockIdx = kernelapi.Dim3(*position)
        here.syncthreads = lambda: _SCHEDULER.switch(sys._getframe(2).f_lineno)
        _shared.clear()
        threads = [_thread(index) for index in range(self.size)][:: -1 if next(_reversed) else 1]
        work, stops = functools.partial(self.function, *arguments), set()
        try:
            while stops != {_FINISHED}:
                stops = set()
                for here.threadIdx, thread in threads:
                    stops.add(thread.switch(work))
                assert len(stops) == 1, f"threads wait at different barriers: lines {stops}"
        except BaseException:
            _thread.cache_clear()
            raise


def _local_array(_, shape, dtype, alignment=None):
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else -(1 << 30), dtype)


def _shared_array(_, shape, dtype, alignment=None):
    line = sys._getframe(1).f_lineno
    if line not in _shared:
        _shared[line] = _local_array(_, shape, dtype)
    return _shared[line]


class Pointer:
    """A flat array whose negative indices do not wrap round. Integers widen, as in Numba."""

    def __init__(self, array):
        self.values = array.values.reshape(-1)
        self.read = self.values.__getitem__ if array.dtype.kind == "f" else self.values.item

    def __getitem__(self, index):
        assert index >= 0
        return self.read(index)

    def __setitem__(self, index, value):
        assert index >= 0
        self.values[index] = value


def _as_declared(argument, hint):
    """CuPy would pass the wrong type without complaint, and the kernel would read rubbish."""
    if hint in (int, float):
        assert type(argument) in ((int, np.int64) if hint is int else (np.float32,))
        return argument
    assert argument.dtype == hint.__metadata__[0]
    return Pointer(argument)


class SimulatedRuntime(Runtime):
    def _load(self, kernel):
        assert self.cupy.captured is None, "a kernel was loaded during capture"
        hints = typing.get_type_hints(kernel.function, include_extras=True)
        del hints["return"]
        simulated = cuda.jit(kernel.function)

        def launch(grid, block, arguments):
            assert grid[0] > 0
            checked = [_as_declared(*pair) for pair in zip(arguments, hints.values(), strict=True)]
            self.cupy.enqueue(lambda: simulated[grid, block](*checked))

        return launch


_call = launcher.FakeCUDAKernel.__call__


def _call_directly(function, *arguments):
    """Helpers find the simulator's `cuda` already in place, rather than swap it in at each call."""
    if function._device:
        return function.fn(*arguments)
    with kernelapi.swapped_cuda_module(total.fn, kernelapi.FakeCUDAModule((1,) * 3, (1,) * 3, 0)):
        return _call(function, *arguments)


def simulated_gpu(multiprocessors=132):
    launcher.BlockManager = Cta
    launcher.FakeCUDAKernel.__call__ = _call_directly
    kernelapi.FakeCUDALocal.array, kernelapi.FakeCUDAShared.array = _local_array, _shared_array
    return GpuDevice(SimulatedRuntime(Cupy(multiprocessors), 0))
