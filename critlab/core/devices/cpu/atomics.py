"""What threads need to share launches in compiled code: atomic words, clocks, sleep and cores."""

import ctypes
import sys
import time
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from critlab.core.devices.cpu.kernel import ADDRESS, ENTRY, TASKS, WORD, word_at
from critlab.core.devices.cpu.simd import call_symbol, data_of

_INT = ir.IntType(32)
_NAP_MICROSECONDS = 30
_MASK_WORDS = 128  # of an affinity mask, for as many cores as Linux takes


def _word(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(data_of(context, builder, signature.args[0], args[0]), [args[1]])


@intrinsic  # type: ignore[untyped-decorator]
def atomic_read(_: Any, words: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load_atomic(_word(context, builder, *call), "seq_cst", 8)

    return types.int64(words, types.int64), emit


def _atomic(operation: str) -> Any:
    """Changes a word, and gives its old value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = _word(context, builder, signature, args)
        return builder.atomic_rmw(operation, word, args[2], "seq_cst")

    return intrinsic(
        lambda _, words, index, value: (types.int64(words, types.int64, types.int64), emit)
    )


atomic_add, atomic_set = _atomic("add"), _atomic("xchg")


@intrinsic  # type: ignore[untyped-decorator]
def address_in(_: Any, words: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.ptrtoint(_word(context, builder, *call), WORD)

    return types.int64(words, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def tasks_of(_: Any, launch: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return word_at(builder, builder.inttoptr(args[0], WORD.as_pointer()), TASKS)

    return types.int64(types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def do_task(_: Any, launch: Any, number: Any, worker: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words = builder.inttoptr(args[0], WORD.as_pointer())
        entry = builder.inttoptr(word_at(builder, words, ADDRESS), ENTRY.as_pointer())
        builder.call(entry, [words, *args[1:]])

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def nap(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> None:
        call_symbol(builder, "usleep", _INT, _INT(_NAP_MICROSECONDS))

    return types.void(), emit


def _clock(which: int) -> Any:
    """In microseconds."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        now = cgutils.alloca_once(builder, WORD, size=2)
        call_symbol(builder, "clock_gettime", _INT, _INT(which), now)
        whole = builder.mul(word_at(builder, now, 0), WORD(10**6))
        return builder.add(whole, builder.sdiv(word_at(builder, now, 1), WORD(1000)))

    return intrinsic(lambda _: (types.int64(), emit))


wall_time, thread_time = _clock(time.CLOCK_MONOTONIC), _clock(time.CLOCK_THREAD_CPUTIME_ID)


def new_alarm() -> int:
    """One of Python's own locks, which need no GIL. A new one lets the first wait through."""
    return int(ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))())


@intrinsic  # type: ignore[untyped-decorator]
def wait_for(_: Any, alarm: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        call_symbol(builder, "PyThread_acquire_lock", _INT, args[0], _INT(1))

    return types.void(types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def ring(_: Any, alarm: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        call_symbol(builder, "PyThread_release_lock", ir.VoidType(), args[0])

    return types.void(types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def own_core(_: Any) -> Any:
    """-1 where the system does not tell."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        if sys.platform != "linux":
            return WORD(-1)
        return builder.sext(call_symbol(builder, "sched_getcpu", _INT), WORD)

    return types.int64(), emit


@intrinsic  # type: ignore[untyped-decorator]
def leave_core(_: Any, core: Any) -> Any:
    """Move this thread to another core, by banning it from this one for a moment."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if sys.platform != "linux":
            return
        mask = cgutils.alloca_once(builder, WORD, size=_MASK_WORDS)
        this_thread = _INT(0), WORD(8 * _MASK_WORDS), mask
        status = call_symbol(builder, "sched_getaffinity", _INT, *this_thread)
        with builder.if_then(builder.icmp_signed("==", status, _INT(0))):
            word = builder.gep(mask, [builder.udiv(args[0], WORD(64))])
            allowed, bit = builder.load(word), builder.shl(WORD(1), builder.urem(args[0], WORD(64)))
            for bits in (builder.and_(allowed, builder.not_(bit)), allowed):
                builder.store(bits, word)
                call_symbol(builder, "sched_setaffinity", _INT, *this_thread)

    return types.void(types.int64), emit
