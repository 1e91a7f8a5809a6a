"""The threads that share the tasks of each launch.

The caller leads, and waits only for tasks that a helper has begun. Each worker starts on its own
run of the tasks, whose data its cache holds from the last kernel, and then takes what is left of
the others'. Between launches a helper yields its core. So a helper whose core is wanted by another
process misses launches and holds none up, and it is back as soon as the core is free.
"""

import ctypes
import functools
import os
import queue
import threading
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from critlab.core.devices.cpu.kernel import (
    ADDRESS,
    ENTRY,
    LAUNCH_WORDS,
    TASKS,
    WORD,
    Kernel,
    Task,
    part,
    word_at,
)
from critlab.core.devices.cpu.lowering import helper
from critlab.core.devices.cpu.memory import aligned
from critlab.core.devices.cpu.simd import data_of
from critlab.core.devices.interface import Array

# Words of the board. Those that different threads write are in different cache lines.
_LINE = 16
_TICKET = 0  # counts the launches that have been opened to helpers
_OPEN = 1  # the address of the open launch, or 0
_WORKERS = 2  # how many may join it
_LEADING = _LINE  # 1 while there are launches to come
_INSIDE = 2 * _LINE  # helpers that may be at a task
_NEXT = 3 * _LINE  # and each line after it: the next task of one worker's run
# A helper sleeps after so many idle yields, about 0.3 ms: longer than Python takes between kernels.
_PATIENCE = 1000
_SPINS = 200_000  # of a waiting leader before it yields, in case its helper wants the same core

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)


def _word(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(data_of(context, builder, signature.args[0], args[0]), [args[1]])


@intrinsic  # type: ignore[untyped-decorator]
def _read(_: Any, words: Any, index: Any) -> Any:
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


_add, _set = _atomic("add"), _atomic("xchg")


@intrinsic  # type: ignore[untyped-decorator]
def _address(_: Any, words: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.ptrtoint(_word(context, builder, *call), WORD)

    return types.int64(words, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _tasks_of(_: Any, launch: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return word_at(builder, builder.inttoptr(args[0], WORD.as_pointer()), TASKS)

    return types.int64(types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _do_task(_: Any, launch: Any, number: Any, worker: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words = builder.inttoptr(args[0], WORD.as_pointer())
        entry = builder.inttoptr(word_at(builder, words, ADDRESS), ENTRY.as_pointer())
        builder.call(entry, [words, *args[1:]])

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _yield_core(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> None:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.void(), emit


@helper
def _take_tasks(board: Array, launch: int, worker: int) -> None:
    workers = board[_WORKERS]
    for offset in range(workers if worker < workers else 0):
        owner = (worker + offset) % workers
        first, count = part(owner, workers, _tasks_of(launch))
        while _read(board, _NEXT + owner * _LINE) < count:
            taken = _add(board, _NEXT + owner * _LINE, 1)
            if taken < count:
                _do_task(launch, first + taken, worker)


@Kernel
def _lead(_: Task, board: Array, threads: int, launches: Array) -> None:
    board[_LEADING] = 1
    for start in range(0, len(launches), LAUNCH_WORDS):
        launch, tasks = _address(launches, start), launches[start + TASKS]
        if min(threads, tasks) == 1:
            for number in range(tasks):
                _do_task(launch, number, 0)
            continue
        board[_WORKERS] = min(threads, tasks)
        for worker in range(board[_WORKERS]):
            board[_NEXT + worker * _LINE] = 0
        _set(board, _OPEN, launch)
        _add(board, _TICKET, 1)
        _take_tasks(board, launch, 0)
        _set(board, _OPEN, 0)
        spins = 0
        while _read(board, _INSIDE):
            spins += 1
            if spins > _SPINS:
                _yield_core()
    board[_LEADING] = 0


@Kernel
def _help(task: Task, board: Array) -> None:
    seen, idle = -1, 0
    while idle < _PATIENCE:
        ticket = _read(board, _TICKET)
        if ticket != seen:
            seen, idle = ticket, 0
            _add(board, _INSIDE, 1)
            launch = _read(board, _OPEN)
            if launch:
                _take_tasks(board, launch, task.worker)
            _add(board, _INSIDE, -1)
        idle = 0 if _read(board, _LEADING) else idle + 1
        _yield_core()


def _call(kernel: Kernel, worker: int, *args: Any) -> None:
    """Releases the GIL."""
    launch = kernel.launch_record(1, *args)
    _entry_at(launch[:8])(launch, 0, worker)


@functools.cache
def _entry_at(address: bytes) -> Any:
    return _Entry(int(np.frombuffer(address, np.int64)[0]))


class Team:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # a child has none of the helpers

    def _reset(self) -> None:
        self._board = aligned((_NEXT + self.threads * _LINE,), np.int64)
        self._board.fill(0)
        self._lock = threading.Lock()
        self._alarms: list[queue.SimpleQueue[None]] = []
        self._asleep: set[int] = set()

    def run(self, launches: bytes, most_tasks: int) -> None:
        """One after another. Callers on several threads take turns."""
        with self._lock:
            if (workers := min(self.threads, most_tasks)) > 1:
                self._wake(workers)
            _call(_lead, 0, self._board, self.threads, np.frombuffer(launches, np.int64))

    def _wake(self, workers: int) -> None:
        for worker in range(len(self._alarms) + 1, workers):
            _help.launch_record(1, self._board)  # compiles it here, where errors are seen
            self._alarms.append(queue.SimpleQueue())
            threading.Thread(target=self._serve, args=(worker,), daemon=True).start()
        for worker in [worker for worker in self._asleep.copy() if worker < workers]:
            self._asleep.remove(worker)
            self._alarms[worker - 1].put(None)

    def _serve(self, worker: int) -> None:
        while True:
            _call(_help, worker, self._board)
            self._asleep.add(worker)
            self._alarms[worker - 1].get()


team_of = functools.cache(Team)
