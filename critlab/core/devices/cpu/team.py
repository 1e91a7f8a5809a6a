"""The threads that share the tasks of each launch.

The caller leads, and waits only for tasks that a helper has begun. Each worker starts on its own
run of the tasks, whose data its cache holds from the last kernel, and then takes what is left of
the others'. An idle helper spins for a while, and then sleeps until it is wanted. It never
goes back to Python, where it would wait for the GIL just when the leader is about to need it.
"""

import functools
import os
import threading
from contextlib import suppress

import numpy as np

from critlab.core.devices.cpu.atomics import (
    address_in,
    atomic_add,
    atomic_read,
    atomic_set,
    do_task,
    leave_core,
    nap,
    new_alarm,
    own_core,
    ring,
    tasks_of,
    thread_time,
    wait_for,
    wall_time,
)
from critlab.core.devices.cpu.crowding import Crowding
from critlab.core.devices.cpu.kernel import (
    LAUNCH_WORDS,
    TASKS,
    Call,
    Kernel,
    Task,
    part,
)
from critlab.core.devices.cpu.lowering import helper
from critlab.core.devices.cpu.memory import aligned
from critlab.core.devices.interface import Array

# Words of the board. Those that different threads write are in different cache lines.
_LINE = 16
_TICKET = 0  # counts the launches that have been opened to helpers
_OPEN = 1  # the address of the open launch, or 0
_WORKERS = 2  # how many may join it
_WANTED = _LINE  # the workers of the launches in hand, or 0 when there are none
_CORE = _WANTED + 1  # the leader's
_INSIDE = 2 * _LINE  # helpers that may be at a task
_LOST = _INSIDE + 1  # the time for which workers were awake and had no core
# Each worker has a line, from these on.
_NEXT = 3 * _LINE  # the next task of its run
_ASLEEP, _ALARM = _NEXT + _LINE // 2, _NEXT + _LINE // 2 + 1

# In microseconds.
_PATIENCE = 1000  # of an idle helper: more than Python takes between two launches
_STALL = 1000  # a leader that has waited so long naps, which frees its core for a helper held up
_ACCOUNTING = 200  # between a helper's readings of its CPU time, each of which is a system call


@helper
def _take_tasks(board: Array, launch: int, worker: int) -> None:
    workers = board[_WORKERS]
    for offset in range(workers if worker < workers else 0):
        owner = (worker + offset) % workers
        first, count = part(owner, workers, tasks_of(launch))
        while atomic_read(board, _NEXT + owner * _LINE) < count:
            taken = atomic_add(board, _NEXT + owner * _LINE, 1)
            if taken < count:
                do_task(launch, first + taken, worker)


@helper
def _make_way(board: Array) -> None:
    """If no core is idle, Linux wakes a thread on its waker's and leaves both there for 0.1 s or
    more, even when the other cores have only niced work."""
    core = own_core()
    if core >= 0 and core == atomic_read(board, _CORE):
        leave_core(core)


@Kernel
def _lead(_: Task, board: Array, workers: int, launches: Array) -> None:
    atomic_set(board, _CORE, own_core())
    atomic_set(board, _WANTED, workers)
    for worker in range(1, workers):
        if atomic_set(board, _ASLEEP + worker * _LINE, 0):
            ring(board[_ALARM + worker * _LINE])
    off_core = wall_time() - thread_time()
    for start in range(0, len(launches), LAUNCH_WORDS):
        launch, tasks = address_in(launches, start), launches[start + TASKS]
        if workers == 1 or tasks == 1:
            for number in range(tasks):
                do_task(launch, number, 0)
            continue
        board[_WORKERS] = min(workers, tasks)
        for worker in range(board[_WORKERS]):
            board[_NEXT + worker * _LINE] = 0
        atomic_set(board, _OPEN, launch)
        atomic_add(board, _TICKET, 1)
        _take_tasks(board, launch, 0)
        atomic_set(board, _OPEN, 0)
        since = wall_time()
        while atomic_read(board, _INSIDE):
            now = wall_time()
            if now > since + _STALL:
                nap()
                off_core += wall_time() - now
                atomic_set(board, _CORE, own_core())
    atomic_add(board, _LOST, wall_time() - thread_time() - off_core)
    atomic_set(board, _WANTED, 0)


@Kernel
def _help(task: Task, board: Array) -> None:
    own, seen = task.worker * _LINE, -1
    while True:
        wait_for(board[_ALARM + own])
        _make_way(board)
        last_wanted = accounted = wall_time()
        off_core = accounted - thread_time()
        while True:
            wanted, ticket = task.worker < atomic_read(board, _WANTED), atomic_read(board, _TICKET)
            if wanted and ticket != seen:
                seen = ticket
                atomic_add(board, _INSIDE, 1)
                launch = atomic_read(board, _OPEN)
                if launch:
                    _take_tasks(board, launch, task.worker)
                atomic_add(board, _INSIDE, -1)
            now = wall_time()
            if now > accounted + _ACCOUNTING:
                lost = now - thread_time() - off_core
                accounted, off_core = now, off_core + lost
                atomic_add(board, _LOST, lost)
                _make_way(board)
            if wanted:
                last_wanted = now
            elif now > last_wanted + _PATIENCE:
                atomic_set(board, _ASLEEP + own, 1)
                # A leader that came in between has either missed that, or has rung.
                unwanted = task.worker >= atomic_read(board, _WANTED)
                if unwanted or not atomic_set(board, _ASLEEP + own, 0):
                    break


class Team:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # a child has none of the helpers

    def _reset(self) -> None:
        self._board = aligned((_NEXT + self.threads * _LINE,), np.int64)
        self._board.fill(0)
        self._lock, self._crowding = threading.Lock(), Crowding(self.threads)
        self._hired, self._lost = 1, 0  # workers, with the leader; microseconds

    def run(self, launches: bytes, most_tasks: int) -> None:
        """One after another. Callers on several threads take turns."""
        words = np.frombuffer(launches, np.int64)

        def lead(workers: int) -> float:
            while self._hired < workers:
                self._hire()
            record, call = _lead.prepare(1, self._board, workers, words)
            call(record, 0, 0)
            before, self._lost = self._lost, int(self._board[_LOST])
            return (self._lost - before) * 1e-6

        with self._lock:
            self._crowding.run(lead, most_tasks)

    def _hire(self) -> None:
        record, call = _help.prepare(1, self._board)
        worker, self._hired = self._hired, self._hired + 1
        self._board[_ALARM + worker * _LINE] = new_alarm()
        # The thread keeps the board alive, which the record does not.
        serve = functools.partial(_serve, call, record, worker, self._board)
        with suppress(RuntimeError):  # at a limit on threads, the others take this one's tasks
            threading.Thread(target=serve, daemon=True).start()


def _serve(call: Call, record: bytes, worker: int, _: Array) -> None:
    call(record, 0, worker)


team_of = functools.cache(Team)
