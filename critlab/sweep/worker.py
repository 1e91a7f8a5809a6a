"""A process that stays warm and does one run after another, and the handle that drives it.

A task goes in as a line of JSON, and its result comes back as one. Being a process of its own, a
run that crashes takes nothing else with it.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from critlab.config import Config, make_config
from critlab.errors import CritlabError, InputError, describe_failure
from critlab.run.interrupts import Interrupted, Interrupts
from critlab.run.recorder import LiveRecorder, Recorder
from critlab.session.claim import claim
from critlab.session.files import save, stored_session
from critlab.session.records import Session

_THREAD_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# glibc would give one run's memory back and fault it in again for the next: 13% of a small run.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


class Task(msgspec.Struct, frozen=True):
    options: dict[str, Any]
    path: str  # of the session, which is continued if it has begun


class Result(msgspec.Struct, frozen=True):
    """A run that began tells how it went in its session. This is for one that could not."""

    problem: str = ""
    exit_status: int = 0


class Worker:
    """Its `fileno` is readable when `result` would not wait."""

    def __init__(self, threads: int, device: str) -> None:
        self._threads, self._device = threads, device
        self._process = self._spawn()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            # -P: a numpy.py in the user's folder must not stand in for the real one.
            [sys.executable, "-P", "-m", "critlab.sweep.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _KEEP_MEMORY | dict.fromkeys(_THREAD_VARIABLES, str(self._threads)),
        )

    def fileno(self) -> int:
        assert self._process.stdout is not None
        return self._process.stdout.fileno()

    def start(self, task: Task) -> None:
        if self._process.poll() is not None:
            self.close()
            self._process = self._spawn()
        assert self._process.stdin is not None
        placed = Task(task.options | {"device": self._device}, task.path)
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


def _carry_out(config: Config, path: Path, interrupts: Interrupts) -> None:
    with interrupts.abrupt():
        from critlab.run.training import train

        measured = None if config.epochs else _measured(config)
    if measured:
        save(measured, path)
        return
    with LiveRecorder(claim(path, config.to_dict(), overwrite=True), indexed=False) as recorder:
        train(config, recorder, interrupts, _begun(path))


def _measured(config: Config) -> Session:
    """An untrained run. A journal, a checkpoint and maps of noise would cost more than it does."""
    from critlab.run.experiment import Experiment

    experiment = Experiment(config)
    with Recorder() as recorder:
        recorder.begin(experiment.describe())
        recorder.add(experiment.snapshot(maps=config.data != "noise"))
    return recorder.session


def _begun(path: Path) -> Session | None:
    with suppress(InputError):  # a damaged session is done again
        session = stored_session(path)
        return session if session and session.snapshots else None
    return None


def _serve() -> None:
    # Whatever a library prints must not be taken for a result.
    results = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    parent, interrupts = os.getppid(), Interrupts()
    with interrupts.listening(lambda: os.getppid() != parent), suppress(Interrupted):
        while True:
            with interrupts.abrupt():
                line = sys.stdin.buffer.readline()
            if not line:
                return
            task, result = msgspec.json.decode(line, type=Task), Result()
            try:
                _carry_out(make_config(task.options), Path(task.path), interrupts)
            except Exception as error:
                status = error.exit_status if isinstance(error, CritlabError) else 1
                result = Result(describe_failure(error), status)
            if interrupts.pending:
                return
            results.write(msgspec.json.encode(result) + b"\n")


if __name__ == "__main__":
    _serve()
    os._exit(0)  # all is saved, and unloading the compiler would take longer than a small run
