"""NumPy standing in for CuPy, and stricter than it: what would go wrong on a GPU fails here."""

import contextlib
from types import SimpleNamespace

import numpy as np


class CudaOutOfMemory(RuntimeError):
    status = 2


class DeviceArray:
    """Has only what code outside a device may use."""

    def __init__(self, cupy, values):
        assert values.flags.c_contiguous
        self.cupy, self.values = cupy, values
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim
        self.size, self.nbytes = values.size, values.nbytes

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return DeviceArray(self.cupy, self.values[index, ...])

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array is not a host array")

    def reshape(self, *shape):
        return DeviceArray(self.cupy, self.values.reshape(*shape))

    def get(self):
        assert self.cupy.captured is None, "a copy to the host during capture"
        return self.values.copy()

    def set(self, host):
        assert self.cupy.captured is None, "a copy from the host during capture"
        assert (host.shape, host.dtype) == (self.shape, self.dtype)
        self.values[...] = host


class Stream:
    def __init__(self, cupy, non_blocking):
        assert non_blocking
        self.cupy = cupy

    def __enter__(self):
        self.cupy.stream = self

    def __exit__(self, *error):
        self.cupy.stream = None

    def begin_capture(self):
        assert self.cupy.stream is self
        self.cupy.captured = []

    def end_capture(self):
        actions, self.cupy.captured = self.cupy.captured, None
        return SimpleNamespace(launch=lambda: [action() for action in actions])


class Cupy:
    """A graph replays the launches that were captured, with the arguments that they had then."""

    __version__ = "0"

    def __init__(self, multiprocessors=132, memory=1 << 33):
        self.captured = self.stream = self.allocator = self.current = None
        self.memory = memory
        card = {"name": b"Simulator", "major": 9, "minor": 0}
        card["multiProcessorCount"] = multiprocessors
        self.cuda = SimpleNamespace(
            Device=lambda index: SimpleNamespace(
                use=lambda: setattr(self, "current", index), mem_info=(memory, memory)
            ),
            Stream=lambda non_blocking: Stream(self, non_blocking),
            Memory=self._memory,
            MemoryPointer=lambda memory, offset: memory,
            MemoryPool=lambda allocator: SimpleNamespace(malloc=allocator),
            using_allocator=self._using_allocator,
            runtime=SimpleNamespace(getDeviceProperties=lambda _: card),
        )

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)

    def _memory(self, size):
        if size > self.memory:
            raise CudaOutOfMemory
        return np.empty(size, np.uint8)

    @contextlib.contextmanager
    def _using_allocator(self, allocator):
        self.allocator = allocator
        try:
            yield
        finally:
            self.allocator = None

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        assert self.captured is None or self.allocator, "a graph's temporary in the shared pool"
        if not self.allocator and size > self.memory:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        memory = (self.allocator or self._memory)(size)
        memory[:] = 0xFF  # NaN, so that a value that no kernel wrote is seen
        return DeviceArray(self, memory.view(dtype).reshape(shape))

    def zeros(self, shape, dtype):
        array = self.empty(shape, dtype)
        self.enqueue(lambda: array.values.fill(0))
        return array

    def enqueue(self, action):
        if self.captured is None:
            action()
        else:
            self.captured.append(action)
