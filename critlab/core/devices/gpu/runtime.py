"""Everything that asks CuPy or the driver for something: memory, launches and graphs.

Work goes on CuPy's current stream, so it is ordered with copies and with a user's CuPy code.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from critlab.core.devices.gpu.compiler import cubin_file
from critlab.core.devices.gpu.kernel import Kernel
from critlab.core.devices.interface import Array

_OUT_OF_MEMORY = 2  # the same status in CUDA's driver and runtime


@contextmanager
def _raising_memory_errors() -> Iterator[None]:
    """CuPy does this for its arrays, but kernels and graphs take GPU memory too."""
    try:
        yield
    except RuntimeError as error:
        if getattr(error, "status", None) == _OUT_OF_MEMORY:
            raise MemoryError("the GPU is out of memory") from error
        raise


class Runtime:
    def __init__(self, cupy: Any, index: int) -> None:
        self.cupy = cupy
        self._device = cupy.cuda.Device(index)
        self._device.use()
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.name: str = properties["name"].decode()
        self.capability: tuple[int, int] = (properties["major"], properties["minor"])
        self.multiprocessors: int = properties["multiProcessorCount"]
        self._loaded: dict[Kernel, Callable[..., None]] = {}

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        """CuPy's OutOfMemoryError is a MemoryError."""
        return self.cupy.empty(shape, dtype)

    def free_bytes(self) -> int:
        return int(self._device.mem_info[0] + self.cupy.get_default_memory_pool().free_bytes())

    def launch(self, kernel: Kernel, ctas: int, *arguments: Array | int | np.float32) -> None:
        """CuPy passes an array as its address and an int as an int64, and checks no types."""
        function = self._loaded.get(kernel)
        if function is None:
            function = self._loaded[kernel] = self._load(kernel)
        function((ctas,), (kernel.threads,), arguments)

    @_raising_memory_errors()
    def _load(self, kernel: Kernel) -> Callable[..., None]:
        module = self.cupy.RawModule(path=str(cubin_file(kernel, self.capability)))
        function: Callable[..., None] = module.get_function(kernel.name)
        return function


class Replay:
    """Does `work` directly at the first call, which loads its kernels, and then as a CUDA graph."""

    def __init__(self, cupy: Any, work: Callable[[], None]) -> None:
        self._cupy, self._work = cupy, work
        self._warm = False
        self._graph: Any = None
        # The graph holds bare addresses, so all memory that it was given must live as long as it.
        self._memory: list[Any] = []

    def __call__(self) -> None:
        if not self._warm:
            self._work()
            self._warm = True
            return
        if self._graph is None:
            self._graph = self._capture()
        self._graph.launch()

    @_raising_memory_errors()
    def _capture(self) -> Any:
        """Record the work without doing it. Its temporaries come from a pool of its own."""
        cuda, kept = self._cupy.cuda, self._memory

        def allocate(size: int) -> Any:
            # Shown CUDA's own error, the pool would collect garbage in mid-capture and try again.
            with _raising_memory_errors():
                kept.append(cuda.Memory(size))
            return cuda.MemoryPointer(kept[-1], 0)

        self._cupy.get_default_memory_pool().free_all_blocks()  # the first call's temporaries
        pool = cuda.MemoryPool(allocate)
        stream = cuda.Stream(non_blocking=True)
        collecting = gc.isenabled()
        gc.disable()  # collecting an old graph frees GPU memory, which may break a capture
        try:
            with stream, cuda.using_allocator(pool.malloc):
                stream.begin_capture()  # in relaxed mode, which allows the pool to grow
                try:
                    self._work()
                finally:
                    graph = stream.end_capture()
        finally:
            if collecting:
                gc.enable()
        return graph
