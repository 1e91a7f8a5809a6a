"""Kernels: Python functions that are compiled on first use, and that the `Team` runs.

A launch is a record of words: the kernel's address, its number of tasks, and its arguments. So
every kernel is called in the same way, and a list of launches runs with no Python between them.
"""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.np.arrayobj import populate_array

from critlab.core.devices.cpu.lowering import Library, helper, lowered
from critlab.core.devices.cpu.machine_code import ENTRY_NAME, address_of

WORD = ir.IntType(64)
ADDRESS, TASKS, ARGUMENTS, LAUNCH_WORDS = 0, 1, 2, 16
# Takes a launch, the number of one of its tasks, and the worker.
ENTRY = ir.FunctionType(ir.VoidType(), [WORD.as_pointer(), WORD, WORD])
_C_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)
Call = Callable[[bytes, int, int], None]  # an entry as Python calls it, without the GIL
# An array's word is its `id`. In NumPy's C interface, these fields follow the object's header.
_DATA, _SHAPE = object.__basicsize__, object.__basicsize__ + 16


class Task(NamedTuple):
    """A kernel's first argument. Its results must not depend on the `worker`."""

    number: int
    total: int
    worker: int  # the thread that has taken it, to choose scratch memory by


@helper
def parts_of(total: int, largest: int) -> int:
    """The fewest parts of at most `largest` that make up `total`."""
    return (total + largest - 1) // largest


@helper
def part(index: int, parts: int, total: int) -> tuple[int, int]:
    """Start and length of one of `parts` nearly equal parts of `total`."""
    start = index * total // parts
    return start, (index + 1) * total // parts - start


@helper
def share(task: Task, total: int) -> range:
    """This task's part of `range(total)`."""
    return range(task.number * total // task.total, (task.number + 1) * total // task.total)


class Kernel:
    """Does one task of a launch. Its arguments are numbers and C-ordered arrays."""

    def __init__(self, function: Callable[..., None], variant: str = "") -> None:
        """Kernels made by one factory need a `variant` to tell them apart in the cache."""
        self._function, self._variant = function, variant
        self._compiled: dict[tuple[Any, ...], tuple[Callable[..., bytes], Call]] = {}

    def prepare(self, tasks: int, *args: Any) -> tuple[bytes, Call]:
        """The record, which is good while these very array objects live, and the entry."""
        key: list[Any] = []
        words = []
        for arg in args:
            if isinstance(arg, np.ndarray):
                key.append((arg.dtype, arg.ndim))
                words.append(id(arg))
            else:
                key.append(type(arg))
                words.append(arg)
        if not (compiled := self._compiled.get(tuple(key))):
            compiled = self._compiled[tuple(key)] = self._compile(tuple(map(_numba_type, args)))
        pack, call = compiled
        return pack(tasks, *words), call

    def _compile(self, kinds: tuple[Any, ...]) -> tuple[Callable[..., bytes], Call]:
        function = self._function
        variant = f"{function.__module__} {self._variant} {kinds}"
        address = address_of(function.__name__, variant, lambda: _with_entry(function, kinds))
        fields = "".join("d" if kind == types.float64 else "q" for kind in kinds)
        layout = struct.Struct(f"qq{fields}{8 * (LAUNCH_WORDS - ARGUMENTS - len(kinds))}x")
        return functools.partial(layout.pack, address), _C_ENTRY(address)


def _numba_type(arg: Any) -> Any:
    if isinstance(arg, np.ndarray):
        return types.Array(numba.from_dtype(arg.dtype), arg.ndim, "C")
    return types.float64 if isinstance(arg, float | np.floating) else types.int64


def _with_entry(function: Callable[..., None], kinds: tuple[Any, ...]) -> binding.ModuleRef:
    result = lowered(function, (numba.typeof(Task(0, 0, 0)), *kinds))
    context, library = cpu_target.target_context, Library(ENTRY_NAME)
    module = library.create_ir_module(ENTRY_NAME)
    entry = ir.Function(module, ENTRY, ENTRY_NAME)
    builder = ir.IRBuilder(entry.append_basic_block())
    launch, number, worker = entry.args
    args = [cgutils.pack_array(builder, [number, word_at(builder, launch, TASKS), worker])]
    for index, kind in enumerate(kinds, ARGUMENTS):
        args.append(_unpacked(context, builder, kind, word_at(builder, launch, index)))
    context.call_internal_no_propagate(builder, result.fndesc, result.signature, args)
    builder.ret_void()
    library.add_ir_module(module)
    library.add_linking_library(result.library)
    return library.linked(ENTRY_NAME)


def word_at(builder: Any, words: Any, index: int) -> Any:
    return builder.load(builder.gep(words, [WORD(index)]))


def _unpacked(context: Any, builder: Any, kind: Any, word: Any) -> Any:
    if not isinstance(kind, types.Array):
        return builder.bitcast(word, context.get_value_type(kind))

    def field(offset: int, pointee: Any) -> Any:
        address = builder.add(word, WORD(offset))
        return builder.load(builder.inttoptr(address, pointee.as_pointer().as_pointer()))

    shape = [word_at(builder, field(_SHAPE, WORD), axis) for axis in range(kind.ndim)]
    strides = [WORD(kind.dtype.bitwidth // 8)]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(kind)(context, builder)
    data = field(_DATA, context.get_data_type(kind.dtype))
    populate_array(array, data, shape, strides, strides[-1], meminfo=None)
    return array._getvalue()
