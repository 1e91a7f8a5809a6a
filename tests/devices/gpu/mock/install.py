"""Puts the mock in CUDA's place, and makes critlab's runtime stricter than CuPy is."""

import ctypes
import functools
import importlib.abc
import importlib.util
import sys
import typing
from types import SimpleNamespace

import numpy as np
from cuda.bindings import cydriver, cyruntime

from critlab.core.devices.gpu import driver
from tests.devices.gpu.mock.api import CALLS
from tests.devices.gpu.mock.machine import machine

_MOST_SPOILED = 1 << 26  # bytes of a new array; larger ones are left untouched, and take no memory


def install():
    """CuPy takes its pointers to CUDA's functions from cuda-bindings, as it is imported."""
    assert "cupy" not in sys.modules
    python = ctypes.PyDLL(None)
    python.PyCapsule_GetName.restype, python.PyCapsule_New.restype = (
        ctypes.c_void_p,
        ctypes.py_object,
    )
    for name, function in CALLS.items():
        table = (cyruntime if name.startswith("cuda") else cydriver).__pyx_capi__
        signature = ctypes.c_void_p(python.PyCapsule_GetName(ctypes.py_object(table[name])))
        table[name] = python.PyCapsule_New(function, signature, None)
    driver._library = lambda: SimpleNamespace(**CALLS)
    sys.meta_path.insert(0, _AfterImport("critlab.core.devices.gpu.runtime", _tighten))
    sys.meta_path.insert(0, _AfterImport("critlab.core.devices.gpu.plancheck", _check_if_computed))


class _AfterImport(importlib.abc.MetaPathFinder):
    """Importing Numba at once would slow every process, and hide any that imports it needlessly."""

    def __init__(self, name, change):
        self._name, self._change = name, change

    def find_spec(self, name, path, target=None):
        if name != self._name:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), self._change(module))
        return spec


def _tighten(runtime):
    loaded, empty = runtime._loaded, runtime.Runtime.empty
    compile_all = runtime.compiler.compile_all

    @functools.cache
    def checked(cupy, index, capability, kernel):
        machine.ptx_of_latest_cubin = runtime.compiler.compiled(kernel, capability).ptx
        return loaded(cupy, index, capability, kernel)

    def checking(cupy, index, capability, kernel):
        def launch(grid, block, arguments, shared_bytes):
            machine.arrays = _arrays_of(kernel, arguments)
            if _compiles():
                checked(cupy, index, capability, kernel)(grid, block, arguments, shared_bytes)

        return launch

    def spoiled(self, *arguments):
        array = empty(self, *arguments)
        if machine.settings.computes and array.nbytes <= _MOST_SPOILED:
            ctypes.memset(array.data.ptr, 0xFF, array.nbytes)  # NaN, until a kernel writes it
        return array

    runtime._loaded, runtime.Runtime.empty = checking, spoiled
    runtime.compiler.compile_all = lambda *job: _compiles() and compile_all(*job)


def _check_if_computed(plancheck):
    require_right = plancheck.require_right
    plancheck.require_right = lambda *job: machine.settings.computes and require_right(*job)


def _compiles():
    return machine.settings.computes or machine.settings.always_compiles


@functools.cache
def _parameters(kernel):
    return list(typing.get_type_hints(kernel.function, include_extras=True).values())[:-1]


def _arrays_of(kernel, arguments):
    """CUDA sees bare addresses, and CuPy would pass a wrong type without complaint."""
    arrays = []
    for argument, hint in zip(arguments, _parameters(kernel), strict=True):
        if hint in (int, float):
            assert type(argument) in ((int, np.int64) if hint is int else (np.float32,))
        else:
            assert argument.dtype == hint.__metadata__[0] and argument.flags.c_contiguous
            arrays.append(range(argument.data.ptr, argument.data.ptr + argument.nbytes))
    return arrays
