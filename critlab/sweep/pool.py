"""Where a sweep's runs are done. Here: on every core or every GPU of this machine."""

import itertools
import multiprocessing.connection
from pathlib import Path
from typing import Protocol

import psutil

from critlab.session.live import Request, send
from critlab.sweep.worker import Result, Task, Worker, devices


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

    def stop(self, signal: int) -> None:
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
        threads, spare = divmod(cores(), count)
        self._idle = [
            Worker(max(1, threads + (index < spare)), place)
            for index, place in zip(range(count), itertools.cycle(places), strict=False)
        ]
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

    def stop(self, signal: int) -> None:
        for worker in self._working:
            worker.interrupt(signal)

    def close(self) -> None:
        workers = [*self._idle, *self._working]
        for worker in workers:
            worker.interrupt()
        for worker in workers:
            worker.close()
