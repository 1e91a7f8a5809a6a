"""Everything that asks CuPy or the driver for something: memory, launches and graphs.

Work goes on CuPy's current stream, so it is ordered with copies and with a user's CuPy code.
"""

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from critlab.core.devices.gpu import compiler
from critlab.core.devices.gpu.kernel import Kernel, collector_paused
from critlab.core.devices.gpu.toolkit import Capability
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


@functools.cache
@_raising_memory_errors()
def _loaded(cupy: Any, index: int, capability: Capability, kernel: Kernel) -> Callable[..., None]:
    """Each GPU has its own copy of a kernel, which later runs in this process use too."""
    module = cupy.cuda.Module()
    module.load(compiler.compiled(kernel, capability).cubin)
    function: Callable[..., None] = module.get_function(kernel.name)
    return function


class Runtime:
    def __init__(self, cupy: Any, index: int) -> None:
        self.cupy, self.index = cupy, index
        self._device = cupy.cuda.Device(index)
        self._device.use()
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.name: str = properties["name"].decode()
        self.capability: Capability = (properties["major"], properties["minor"])
        self.multiprocessors: int = properties["multiProcessorCount"]
        self.step: Workspace | None = None  # while replayable work is being launched
        self._workspace: Callable[[], Workspace | None] = lambda: None
        self._listed: dict[Kernel, None] | None = None

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        """CuPy's OutOfMemoryError is a MemoryError."""
        return self.cupy.empty(shape, dtype)

    def free_bytes(self) -> int:
        """First gives back what earlier runs left in CuPy's pool."""
        pool = self.cupy.get_default_memory_pool()
        pool.free_all_blocks()
        free, limit = self._device.mem_info[0], pool.get_limit()
        return int(min(free, limit - pool.total_bytes()) if limit else free)

    def reserve(self, size: int) -> None:
        """Leave one block in CuPy's pool, from which later arrays are cut and to which they return.

        Left to itself the pool takes a block for each new size, and so twice the memory. No other
        program can then take this memory in mid-run, either.
        """
        self.cupy.get_default_memory_pool().malloc(size)

    def launch(self, kernel: Kernel, ctas: int, *arguments: Array | int | np.float32) -> None:
        """CuPy passes an array as its address and an int as an int64, and checks no types."""
        if self._listed is not None:
            self._listed[kernel] = None
            return
        function = _loaded(self.cupy, self.index, self.capability, kernel)
        function((ctas,), (kernel.threads,), arguments, kernel.shared_bytes)

    def compile_ahead(self, work: Callable[[], object]) -> list[Kernel]:
        """Run `work` with no kernel launched, to learn which it needs and compile them together."""
        listed = self._listed = {}
        try:
            work()
        finally:
            self._listed = None
        compiler.compile_all(listed, self.capability)
        return list(listed)

    def replayable(self, work: Callable[[], None]) -> "Replay":
        workspace = self._workspace() or Workspace(self.cupy)
        self._workspace = weakref.ref(workspace)
        return Replay(self, workspace, work)

    @contextmanager
    def on_branch(self, *inputs: Array) -> Iterator[None]:
        """In a step, this block's launches run beside the later ones, until `join`."""
        if self.step is None:
            yield
        else:
            with self.step.fork(inputs):
                yield

    def join(self) -> None:
        if self.step is not None:
            self.step.join()


class Workspace:
    """The streams and the temporaries of all of a GPU's replays, which never run at once.

    A graph holds bare addresses, so this memory is lent to nothing else while a replay lives.
    """

    def __init__(self, cupy: Any) -> None:
        cuda = cupy.cuda
        self.main, self._branch = cuda.Stream(non_blocking=True), cuda.Stream(non_blocking=True)
        self._event = cuda.Event(disable_timing=True)
        self._in_use: list[Array] = []  # by the branch: the pool would lend them out again

        blocks: list[Any] = []  # the pool frees its idle ones under CUPY_GPU_MEMORY_LIMIT

        def allocate(size: int) -> Any:
            # Shown CUDA's own error, the pool would collect garbage in mid-capture and try again.
            with _raising_memory_errors():
                blocks.append(cuda.Memory(size))
            return cuda.MemoryPointer(blocks[-1], 0)

        self.pool = cuda.MemoryPool(allocate)
        weakref.finalize(self, _release, cuda.Device(), self.pool).atexit = False

    def order(self, earlier: Any, later: Any) -> None:
        """Make what stream `later` is given from now on wait for what `earlier` has been given."""
        later.wait_event(earlier.record(self._event))

    def fork(self, inputs: tuple[Array, ...]) -> Any:
        self.order(self.main, self._branch)
        self._in_use.append(inputs)
        return self._branch

    def join(self) -> None:
        if self._in_use:
            self.order(self._branch, self.main)
            self._in_use.clear()


def _release(device: Any, pool: Any) -> None:
    """A pool that is only dropped keeps its blocks for ever."""
    with device:
        pool.free_all_blocks()


class Replay:
    """Does `work` directly at the first call, and then as a CUDA graph.

    The first call loads the kernels and takes the memory, so that the capture need do neither.
    """

    def __init__(self, runtime: Runtime, workspace: Workspace, work: Callable[[], None]) -> None:
        self._runtime, self._workspace, self._work = runtime, workspace, work
        self._warm = False
        self._graph: Any = None

    def __call__(self) -> None:
        if not self._warm:
            self._do_directly()
            self._warm = True
            return
        if self._graph is None:
            self._graph = self._capture()
        self._graph.launch()

    def _do_directly(self) -> None:
        cupy, workspace = self._runtime.cupy, self._workspace
        current = cupy.cuda.get_current_stream()
        workspace.order(current, workspace.main)
        try:
            self._launch_work()
        finally:
            workspace.order(workspace.main, current)

    @_raising_memory_errors()
    def _capture(self) -> Any:
        """Record the work without doing it."""
        stream = self._workspace.main
        with collector_paused():  # collecting an old graph frees GPU memory, which breaks a capture
            stream.begin_capture()  # in relaxed mode, which allows the pool to grow
            try:
                self._launch_work()
            finally:
                graph = stream.end_capture()
        return graph

    def _launch_work(self) -> None:
        runtime, workspace = self._runtime, self._workspace
        with workspace.main, runtime.cupy.cuda.using_allocator(workspace.pool.malloc):
            runtime.step = workspace
            try:
                self._work()
            finally:
                runtime.step = None
                workspace.join()
