"""A sweep's runs on a Dask cluster. The only part of critlab that imports `distributed`.

Each thread of a Dask worker drives one warm worker process of critlab's. A run's files travel
with its task and its result, so no disk is shared. Dask does a lost worker's tasks again.
"""

import functools
import itertools
import logging
import multiprocessing.connection
import os
import queue
import tempfile
import threading
import time
import uuid
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any

import distributed
from msgspec.structs import replace

from critlab.errors import CritlabError, InputError
from critlab.runs.task import Result, Task
from critlab.session.claim import holding
from critlab.session.live import Busy, Request
from critlab.session.storage import CHECKPOINT, JOURNAL, beside, replacing
from critlab.sweeps.pool import Worker, devices

Files = dict[str, bytes]  # by suffix

# The session comes last: once it is there, so is all that it needs.
_SUFFIXES = (CHECKPOINT, JOURNAL, "")
_CONNECT_SECONDS = 10
_STOP_SECONDS = 60
_MOST_SUBMITTED = 1000  # enough of a backlog for an adaptive cluster to grow on

_thread = threading.local()
_slots = itertools.count()
# Asked once, or the runs of the first threads would reorder the GPUs for the later ones.
_devices = functools.cache(devices)


def _read_files(path: Path) -> Files:
    paths = {suffix: beside(path, suffix) for suffix in _SUFFIXES}
    return {suffix: file.read_bytes() for suffix, file in paths.items() if file.is_file()}


def _write_files(path: Path, files: Files) -> None:
    for suffix in _SUFFIXES:
        if suffix in files:
            with replacing(beside(path, suffix)) as file:
                file.write(files[suffix])
    if "" in files and JOURNAL not in files:
        beside(path, JOURNAL).unlink(missing_ok=True)


def _this_threads_worker(device: str, in_torch: bool) -> Worker:
    if getattr(_thread, "kind", None) != (device, in_torch):
        if hasattr(_thread, "worker"):
            _thread.worker.close()
        else:
            _thread.slot = next(_slots)
        places = _devices(device, in_torch)
        threads = int(os.environ.get("NUMBA_NUM_THREADS") or 1)
        _thread.worker = Worker(threads, places[_thread.slot % len(places)])
        _thread.kind = device, in_torch
    worker: Worker = _thread.worker
    return worker


def _run_there(task: Task, files: Files, stop_name: str) -> tuple[Result, Files]:
    stop = distributed.Event(stop_name)
    if stop.is_set():
        return Result(), {}
    worker = _this_threads_worker(task.options["device"], bool(task.options.get("model")))
    with tempfile.TemporaryDirectory(dir=distributed.get_worker().local_directory) as folder:
        path = Path(folder, "run.json")
        _write_files(path, files)
        worker.start(replace(task, path=str(path)))
        try:
            while not multiprocessing.connection.wait([worker.fileno()], 0.5):
                if stop.is_set():
                    worker.interrupt()
        except BaseException:
            worker.interrupt()
            raise
        finally:
            result = worker.result()
        return result, _read_files(path)


def connect(address: str) -> Any:
    for name in ("distributed", "distributed.client"):  # a failure is told once, in one line
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}: {str(error).rstrip('.')}. "
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from None


class ClusterPool:
    def __init__(self, address: str, device: str) -> None:
        self.activity = ""
        self._address, self._device = address, device
        self._client = connect(address)
        self._stop_name = f"critlab-stop-{uuid.uuid4().hex}"
        self._tasks: dict[Any, Task] = {}
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._deadline = float("inf")
        self._patience = _CONNECT_SECONDS

    @property
    def has_room(self) -> bool:
        return len(self._tasks) < _MOST_SUBMITTED

    @property
    def busy(self) -> bool:
        return bool(self._tasks) and time.monotonic() < self._deadline

    def start(self, task: Task) -> None:
        placed, files = task.on(self._device), _read_files(Path(task.path))
        key = f"critlab-{uuid.uuid4().hex}"
        future = self._client.submit(_run_there, placed, files, self._stop_name, key=key)
        self._tasks[future] = task
        future.add_done_callback(self._ended.put)

    def wait(self, seconds: float) -> list[tuple[Task, Result]]:
        try:
            future = self._ended.get(timeout=seconds)
        except queue.Empty:
            self._look_around()
            return []
        self.activity = ""
        if future not in self._tasks:
            return []
        try:
            result, files = future.result(timeout=self._patience)
        except Exception as error:
            # A task can raise the very errors by which Dask speaks of itself.
            from_dask = future.status != "error"
            if from_dask and isinstance(error, CancelledError):
                raise self._lost() from None
            if from_dask and isinstance(error, TimeoutError):
                if future.done():  # a large checkpoint is on its way; else the run is done again
                    self._patience *= 2
                future.add_done_callback(self._ended.put)
                return []
            result, files = Result.of(error), {}
        task = self._tasks.pop(future)
        try:
            with holding(Path(task.path)):
                _write_files(Path(task.path), files)
        except Busy as error:
            result = Result.of(error)
        return [(task, result)]

    def _look_around(self) -> None:
        if self._client.status != "running":
            raise self._lost()
        try:
            self.activity = "" if self._client.nthreads() else "Waiting for workers"
        except OSError:
            raise self._lost() from None

    def _lost(self) -> CritlabError:
        return CritlabError(
            f"Lost the Dask scheduler at {self._address}. The finished runs are saved: "
            "the same command does the rest."
        )

    def steer(self, request: Request) -> bool:
        return False

    def stop(self, signal_number: int) -> None:
        self._deadline = time.monotonic() + _STOP_SECONDS
        distributed.Event(self._stop_name, self._client).set()
        begun = set(itertools.chain.from_iterable(self._client.processing().values()))
        waiting = [f for f in self._tasks if f.key not in begun and not f.done()]
        self._client.cancel(waiting)
        for future in waiting:
            del self._tasks[future]

    def close(self) -> None:
        if self._tasks and self._client.status == "running":
            with suppress(OSError):
                distributed.Event(self._stop_name, self._client).set()
        self._client.close()
