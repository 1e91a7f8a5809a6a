"""The CPU's memory and launches, and the recording of both for replay."""

from collections.abc import Callable
from typing import Any

import numpy as np

from critlab import machine
from critlab.core.devices.cpu.kernel import Kernel
from critlab.core.devices.cpu.memory import Pool, aligned, unowned
from critlab.core.devices.cpu.team import team_of
from critlab.core.devices.interface import Array

NOTHING = np.empty(0, np.float32)
# A task of fewer vector operations costs more to hand to another thread than to do.
_LEAST_WORK = 4096
_TASKS_PER_THREAD = 16


class _Tape:
    def __init__(self) -> None:
        self.launches: list[bytes] = []
        self.arguments: list[Any] = []  # kept alive for the launches
        self.most_tasks = 1


class Runtime:
    def __init__(self) -> None:
        self._team = team_of(machine.threads())
        self.threads = self._team.threads
        self._most_tasks = self.threads * _TASKS_PER_THREAD if self.threads > 1 else 1
        self._pool = Pool()
        self._scratch: dict[tuple[str, tuple[int, ...]], Array] = {}
        self._tape: _Tape | None = None

    def empty(self, shape: tuple[int, ...], dtype: type[np.generic] = np.float32) -> Array:
        return self._pool.empty(shape, dtype)

    def scratch(self, use: str, tasks: int, *shape: int) -> Array:
        """One array of this shape for each worker of a launch. All such launches share it."""
        shape = min(self.threads, tasks), *shape
        if (use, shape) not in self._scratch:
            self._scratch[use, shape] = aligned(shape)
        return self._scratch[use, shape]

    def tasks(self, pieces: int, work: int) -> int:
        """How many to make of independent pieces, which take so many vector operations in all."""
        return min(pieces, work // _LEAST_WORK, self._most_tasks) or 1

    def launch(self, kernel: Kernel, tasks: int, *args: Any) -> None:
        record, call = kernel.prepare(tasks, *args)
        if tasks == 1:
            call(record, 0, 0)
        else:
            self._team.run(record, tasks)
        if tape := self._tape:
            kept = [unowned(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
            tape.launches.append(kernel.prepare(tasks, *kept)[0])
            tape.arguments += kept
            tape.most_tasks = max(tape.most_tasks, tasks)

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        """Records the launches once, so that later calls skip the Python around them."""
        private = Pool()  # a tensor that other work holds must never be replayed over
        tape, launches = _Tape(), b""

        def replay() -> None:
            nonlocal tape, launches
            if launches:
                self._team.run(launches, tape.most_tasks)
                return
            tape = _Tape()
            shared, self._pool, self._tape = self._pool, private, tape
            try:
                work()
                launches = b"".join(tape.launches)
            finally:
                self._pool, self._tape = shared, None

        return replay
