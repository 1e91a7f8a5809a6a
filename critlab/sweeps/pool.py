"""Where a sweep's runs are done. Here: on every core or every GPU of this machine."""

import itertools
import multiprocessing.connection
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec
import psutil

from critlab.runs.control import WORKER, spawn
from critlab.runs.task import Result, Task
from critlab.session.live import Request, send

_THREAD_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# glibc would give one run's memory back and fault it in again for the next: 13% of a small run.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


class Worker:
    """A warm worker process. Its `fileno` is readable when `result` would not wait."""

    def __init__(self, threads: int, device: str) -> None:
        self._threads, self._device = threads, device
        self._process = self._spawn()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        threads = dict.fromkeys(_THREAD_VARIABLES, str(self._threads))
        return spawn(WORKER, stdout=subprocess.PIPE, env=os.environ | _KEEP_MEMORY | threads)

    def fileno(self) -> int:
        assert self._process.stdout is not None
        return self._process.stdout.fileno()

    def start(self, task: Task) -> None:
        if self._process.poll() is not None:
            self.close()
            self._process = self._spawn()
        assert self._process.stdin is not None
        placed = task.on(self._device)
        with suppress(BrokenPipeError):  # `result` tells of the crash
            self._process.stdin.write(msgspec.json.encode(placed) + b"\n")
            self._process.stdin.flush()

    def result(self) -> Result:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if line.endswith(b"\n"):
            return msgspec.json.decode(line, type=Result)
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return Result("Its worker was killed. If memory ran out, lower --workers.", 1)
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Result(f"Its worker crashed: {cause}.", 1)

    def interrupt(self, number: int = signal.SIGTERM) -> None:
        """Have it save the run that it is on, and end."""
        self._process.send_signal(number)

    def close(self) -> None:
        self.interrupt()
        with suppress(BrokenPipeError), self._process:
            pass


def devices(wanted: str) -> list[str]:
    """Where to put workers: each GPU that `--device` allows, or just "cpu"."""
    if wanted in ("auto", "gpu"):
        from critlab.core.devices.gpu.discover import usable_gpus

        if count := usable_gpus():
            return [f"gpu:{index}" for index in range(count)]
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


def cores() -> int:
    """Those that this process may use, which under a batch scheduler are not all."""
    process = psutil.Process()
    return (
        len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    )


class LocalPool:
    """Runs side by side scale better than threads within one, so each worker has one thread
    unless there are cores to spare. A run gives the same bits with any number."""

    activity = ""

    def __init__(self, device: str, runs: int, workers: int | None = None) -> None:
        places = devices(device)
        on_gpus = places[0].startswith("gpu")
        count = min(runs, workers or (len(places) if on_gpus else cores()))
        share, spare = divmod(cores(), count)
        threads = [share + 1] * spare + [max(1, share)] * (count - spare)
        self._idle = list(map(Worker, threads, itertools.cycle(places)))
        self._working: dict[Worker, Task] = {}

    @property
    def has_room(self) -> bool:
        return bool(self._idle)

    @property
    def busy(self) -> bool:
        return bool(self._working)

    def start(self, task: Task) -> None:
        worker = self._idle.pop()
        self._working[worker] = task
        worker.start(task)

    def wait(self, seconds: float) -> list[tuple[Task, Result]]:
        by_descriptor = {worker.fileno(): worker for worker in self._working}
        ready = multiprocessing.connection.wait(by_descriptor, seconds)
        done = [worker for descriptor, worker in by_descriptor.items() if descriptor in ready]
        self._idle += done
        return [(self._working.pop(worker), worker.result()) for worker in done]

    def steer(self, request: Request) -> bool:
        for task in self._working.values():
            send(Path(task.path), request)
        return True

    def stop(self, signal_number: int) -> None:
        for worker in self._working:
            worker.interrupt(signal_number)

    def close(self) -> None:
        workers = [*self._idle, *self._working]
        for worker in workers:
            worker.interrupt()
        for worker in workers:
            worker.close()
