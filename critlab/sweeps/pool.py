"""Where a sweep's runs are done. Here: on every core or every GPU of this machine."""

import itertools
import multiprocessing.connection
import os
import signal
import subprocess
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec

from critlab import machine
from critlab.core.devices.gpu.load import visible_name
from critlab.data.memory import SHARE_VARIABLE
from critlab.formatting import counted
from critlab.runs.control import WORKER, spawn
from critlab.runs.task import Result, Task
from critlab.session.live import Request, send

_THREAD_VARIABLES = (
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
)
# glibc would give one run's memory back and fault it in again for the next: 13% of a small run.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
_WORKER_BYTES = 400_000_000  # of a worker with a small run, while it compiles
_TORCH_WORKER_BYTES = 1_000_000_000  # with PyTorch and a small model
_MARGIN = 1.25  # a run's estimate of its memory can be low by this much


class Worker:
    """A process that starts with its first task and stays warm.

    Its `fileno` is readable when `result` would not wait.
    """

    def __init__(
        self,
        threads: int,
        device: str,
        memory: tuple[int, int] | None = None,
        import_path: Sequence[str] = (),
    ) -> None:
        """`memory` is its share in bytes, and what all workers have together."""
        self._threads, self._device, self.memory = threads, device, memory
        self._variables = {"PYTHONPATH": os.pathsep.join(import_path)} if import_path else {}
        if device.startswith("auto:"):  # it sees only that GPU, and may fall back as any run does
            self._device, _, index = device.partition(":")
            self._variables["CUDA_VISIBLE_DEVICES"] = visible_name(int(index))
        self._process: subprocess.Popen[bytes] | None = None

    def _spawn(self) -> "subprocess.Popen[bytes]":
        environment = os.environ | _KEEP_MEMORY | self._variables
        for name in _THREAD_VARIABLES:
            environment[name] = str(min(self._threads, machine.threads(name)))
        if self.memory:
            environment[SHARE_VARIABLE] = "{} {}".format(*self.memory)
        return spawn(WORKER, stdout=subprocess.PIPE, env=environment)

    def fileno(self) -> int:
        assert self._process and self._process.stdout
        return self._process.stdout.fileno()

    def start(self, task: Task) -> None:
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = self._spawn()
        assert self._process.stdin is not None
        placed = task.on(self._device)
        with suppress(BrokenPipeError):  # `result` tells of the crash
            self._process.stdin.write(msgspec.json.encode(placed) + b"\n")
            self._process.stdin.flush()

    def result(self) -> Result:
        assert self._process and self._process.stdout
        line = self._process.stdout.readline()
        if line.endswith(b"\n"):
            result = msgspec.json.decode(line, type=Result)
            if result.is_last:
                self._process.wait()  # so that `start` finds it gone, and starts another
            return result
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return Result("Its worker was killed. If memory ran out, lower --workers.", 1)
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Result(f"Its worker crashed: {cause}.", 1)

    def interrupt(self, number: int = signal.SIGTERM) -> None:
        """Have it save the run that it is on, and end."""
        if self._process:
            self._process.send_signal(number)

    def close(self) -> None:
        if self._process:
            self.interrupt()
            with suppress(BrokenPipeError), self._process:
                pass


def devices(wanted: str, in_torch: bool = False) -> list[str]:
    """Where to put workers: each GPU that `--device` allows, the least busy first, or the CPU."""
    if wanted in ("auto", "gpu"):
        from critlab.core.devices.gpu.discover import idlest_first, usable_gpus
        from critlab.core.devices.gpu.driver import find_driver

        if in_torch:  # it needs none of critlab's own GPU packages
            cards = enumerate(driver.cards if (driver := find_driver()) else [])
            indices = idlest_first({index: card.bus for index, card in cards})
        else:
            indices = usable_gpus()
        if indices:
            return [f"{wanted}:{index}" for index in indices]
    return [wanted]


class Pool(Protocol):
    activity: str  # what holds the runs up, if anything does

    @property
    def has_room(self) -> bool: ...

    @property
    def busy(self) -> bool: ...

    def start(self, task: Task) -> None: ...

    def wait(self, seconds: float) -> list[tuple[Task, Result]]:
        """The tasks that have ended, as soon as there is one. Their sessions are on this disk."""

    def steer(self, request: Request) -> bool:
        """Pause the runs under way, or let them go on. False if this pool cannot."""

    def stop(self, signal_number: int) -> None:
        """Have the runs under way save what they have. `wait` still collects them."""

    def close(self) -> None: ...


class LocalPool:
    """As many workers as there are cores or GPUs, unless memory has room for fewer.

    Each gets an equal share of the memory. A run that needs more says so before it takes any,
    and then waits for a place among fewer workers.
    """

    def __init__(
        self,
        device: str,
        runs: int,
        workers: int | None = None,
        in_torch: bool = False,
        import_path: Sequence[str] = (),
    ) -> None:
        self.activity = ""
        self._places, self._import_path = devices(device, in_torch), import_path
        self._memory = machine.shared_memory().free
        self._idle: list[Worker] = []
        self._working: dict[Worker, Task] = {}
        self._waiting: deque[Task] = deque()
        on_gpus = self._places[0].startswith(("gpu", "auto:"))
        self._count = min(runs, workers or (len(self._places) if on_gpus else machine.cores()))
        self._stopping = False
        self._hire()
        self._make_room(_TORCH_WORKER_BYTES if in_torch else _WORKER_BYTES)

    @property
    def _share(self) -> int:
        return self._memory // self._count

    def _hire(self) -> None:
        """Runs side by side scale better than threads within one, so each worker has one thread
        unless there are cores to spare. A run gives the same bits with any number."""
        for worker in self._idle:
            worker.close()
        each, spare = divmod(machine.cores(), self._count)
        threads = [each + 1] * spare + [max(1, each)] * (self._count - spare)
        self._idle = [
            Worker(count, place, (self._share, self._memory), self._import_path)
            for count, place in zip(threads, itertools.cycle(self._places), strict=False)
        ]

    def _make_room(self, needed: int) -> None:
        if (count := max(1, self._memory // needed)) < self._count:
            self._count = count
            self.activity = f"Memory has room for {counted(count, 'run')} at a time"
            self._hire()

    def _can_start(self) -> bool:
        """Workers from before the shares grew keep theirs until their runs end."""
        promised = sum(worker.memory[0] for worker in self._working if worker.memory)
        return bool(self._idle) and promised + self._share <= self._memory

    @property
    def has_room(self) -> bool:
        return self._can_start() and not self._waiting

    @property
    def busy(self) -> bool:
        return bool(self._working or self._waiting)

    def start(self, task: Task) -> None:
        worker = self._idle.pop()
        self._working[worker] = task
        worker.start(task)

    def wait(self, seconds: float) -> list[tuple[Task, Result]]:
        while self._waiting and self._can_start():
            self.start(self._waiting.popleft())
        by_descriptor = {worker.fileno(): worker for worker in self._working}
        ready = multiprocessing.connection.wait(by_descriptor, seconds)
        ended = []
        for worker in [worker for number, worker in by_descriptor.items() if number in ready]:
            task, result = self._working.pop(worker), worker.result()
            if worker.memory == (self._share, self._memory):
                self._idle.append(worker)
            else:
                worker.close()
            if not result.needs_memory:
                self.activity = ""
                ended.append((task, result))
            elif not self._stopping:
                self._waiting.append(task)
                self._make_room(int(result.needs_memory * _MARGIN))
        return ended

    def steer(self, request: Request) -> bool:
        for task in self._working.values():
            send(Path(task.path), request)
        return True

    def stop(self, signal_number: int) -> None:
        self._stopping = True
        self._waiting.clear()
        for worker in self._working:
            worker.interrupt(signal_number)

    def close(self) -> None:
        workers = [*self._idle, *self._working]
        for worker in workers:
            worker.interrupt()
        for worker in workers:
            worker.close()
