"""What compiled code needs to share launches between threads: atomic words, a clock and a nap."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from critlab.core.devices.cpu.kernel import ADDRESS, ENTRY, TASKS, WORD, word_at
from critlab.core.devices.cpu.simd import call_symbol, data_of

_INT = ir.IntType(32)
_NAP_MICROSECONDS = 30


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


@intrinsic  # type: ignore[untyped-decorator]
def microseconds(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        time = cgutils.alloca_once(builder, WORD, size=2)
        call_symbol(builder, "timespec_get", _INT, time, _INT(1))
        whole = builder.mul(word_at(builder, time, 0), WORD(10**6))
        return builder.add(whole, builder.sdiv(word_at(builder, time, 1), WORD(1000)))

    return types.int64(), emit
