"""The threads that share the tasks of each launch.

The caller leads, and waits only for tasks that a helper has begun. Each worker starts on its own
run of the tasks, whose data its cache holds from the last kernel, and then takes what is left of
the others'. An idle helper spins for a while, and then sleeps until it is wanted.
"""

import functools
import os
import queue
import threading

import numpy as np

from critlab.core.devices.cpu.atomics import (
    address_in,
    atomic_add,
    atomic_read,
    atomic_set,
    do_task,
    microseconds,
    nap,
    tasks_of,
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
_INSIDE = 2 * _LINE  # helpers that may be at a task
_NEXT = 3 * _LINE  # and each line after it: the next task of one worker's run

# In microseconds.
_PATIENCE = 300  # of an idle helper: more than Python takes between two launches
_STALL = 1000  # a leader that has waited so long naps, which frees its core for a helper held up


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


@Kernel
def _lead(_: Task, board: Array, workers: int, launches: Array) -> None:
    board[_WANTED] = workers
    for start in range(0, len(launches), LAUNCH_WORDS):
        launch, tasks = address_in(launches, start), launches[start + TASKS]
        if min(workers, tasks) == 1:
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
        since = microseconds()
        while atomic_read(board, _INSIDE):
            if microseconds() > since + _STALL:
                nap()
    board[_WANTED] = 0


@Kernel
def _help(task: Task, board: Array) -> None:
    seen, idle, last_wanted = -1, 0, microseconds()
    while 0 <= idle < _PATIENCE:
        wanted, ticket = task.worker < atomic_read(board, _WANTED), atomic_read(board, _TICKET)
        if wanted and ticket != seen:
            seen = ticket
            atomic_add(board, _INSIDE, 1)
            launch = atomic_read(board, _OPEN)
            if launch:
                _take_tasks(board, launch, task.worker)
            atomic_add(board, _INSIDE, -1)
        now = microseconds()
        last_wanted = now if wanted else last_wanted
        idle = now - last_wanted


class Team:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # a child has none of the helpers

    def _reset(self) -> None:
        self._board = aligned((_NEXT + self.threads * _LINE,), np.int64)
        self._board.fill(0)
        self._lock, self._crowding = threading.Lock(), Crowding(self.threads)
        self._alarms: list[queue.SimpleQueue[None]] = []
        self._asleep: set[int] = set()

    def run(self, launches: bytes, most_tasks: int) -> None:
        """One after another. Callers on several threads take turns."""
        words = np.frombuffer(launches, np.int64)

        def lead(workers: int) -> None:
            if workers > 1:
                self._wake(workers)
            record, call = _lead.prepare(1, self._board, workers, words)
            call(record, 0, 0)

        with self._lock:
            self._crowding.run(lead, most_tasks)

    def _wake(self, workers: int) -> None:
        for worker in range(len(self._alarms) + 1, workers):
            arguments = worker, *_help.prepare(1, self._board)
            self._alarms.append(queue.SimpleQueue())
            threading.Thread(target=self._serve, args=arguments, daemon=True).start()
        for worker in [worker for worker in self._asleep.copy() if worker < workers]:
            self._asleep.remove(worker)
            self._alarms[worker - 1].put(None)

    def _serve(self, worker: int, record: bytes, call: Call) -> None:
        while True:
            call(record, 0, worker)
            self._asleep.add(worker)
            self._alarms[worker - 1].get()


team_of = functools.cache(Team)
