"""Loading, launching and graphs, against the stand-in for CuPy."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from critlab.core.devices.gpu import runtime, training
from critlab.core.devices.gpu.runtime import Replay, Runtime
from tests.devices.gpu.standin import Cupy


def test_the_chosen_gpu_is_made_current():
    cupy = Cupy()
    Runtime(cupy, 3)
    assert cupy.current == 3


def test_a_kernel_is_loaded_once_by_name_from_the_cubin_for_this_card(monkeypatch):
    loads, launches = [], []

    def raw_module(path):
        def get_function(name):
            loads.append((path, name))
            return lambda *launch: launches.append(launch)

        return SimpleNamespace(get_function=get_function)

    cupy = Cupy()
    cupy.RawModule = raw_module
    monkeypatch.setattr(runtime, "cubin_file", lambda kernel, capability: capability)
    gpu = Runtime(cupy, 0)
    gpu.launch(training.add_scaled, 5, "y", "x")
    gpu.launch(training.add_scaled, 7, "x", "y")

    assert loads == [("(9, 0)", "add_scaled")]
    assert launches == [((5,), (256,), ("y", "x")), ((7,), (256,), ("x", "y"))]


def test_each_call_does_the_work_once_and_python_runs_only_twice():
    cupy, done, traced = Cupy(), [], []

    def work():
        traced.append(cupy.captured is not None)
        cupy.enqueue(lambda: done.append(1))

    replay = Replay(cupy, work)
    for calls in range(1, 5):
        replay()
        assert len(done) == calls
    assert traced == [False, True]


def test_a_graph_s_temporaries_live_as_long_as_it_does():
    cupy, temporaries = Cupy(), []

    def work():
        temporaries.append(weakref.ref(cupy.empty((4,), np.float32).values.base))

    replay = Replay(cupy, work)
    replay()
    replay()
    gc.collect()
    assert [memory() is not None for memory in temporaries] == [False, True]
    del replay
    assert temporaries[1]() is None


def test_running_out_of_memory_in_a_capture_is_a_memory_error_that_leaves_the_gpu_usable():
    cupy = Cupy(memory=1000)
    replay = Replay(cupy, lambda: cupy.empty((100,), np.float32))
    replay()
    cupy.memory = 10
    with pytest.raises(MemoryError, match="GPU is out of memory"):
        replay()
    assert (cupy.captured, cupy.stream, cupy.allocator) == (None, None, None)
    assert gc.isenabled()
