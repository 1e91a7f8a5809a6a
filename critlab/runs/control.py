"""Starting a run in the background, and steering any live run from another process."""

import atexit
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from critlab.config import Config
from critlab.errors import InputError
from critlab.runs.task import Task, fresh_task
from critlab.session import index
from critlab.session.live import STOP, LiveFile, read_live, send
from critlab.session.storage import StrPath, is_session, session_path

WORKER = "critlab.runs.worker"
_Work = TypeVar("_Work")


def launch(config: Config, *, overwrite: bool = False) -> Path:
    """Start a run that outlives this process, and return its session's path at once.

    Bad input that only the worker can find shows as the `error` of a `Feed`.
    """
    return launch_task(*fresh_task(config, overwrite=overwrite))


def launch_task(task: Task, live: LiveFile) -> Path:
    detach(WORKER, msgspec.structs.replace(task, launcher=os.getpid()), live)
    index.remember(live.path)
    atexit.register(clear_refusal, live.path, live.new_folders)
    return live.path


def spawn(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    # -P: a numpy.py in the user's folder must not stand in for the real one.
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, **options)


def detach(module: str, work: msgspec.Struct, live: LiveFile) -> None:
    """Hand `work` and the lock to a process with no terminal, so that the run never looks dead."""
    process = spawn(
        module,
        str(live.path),
        str(live.descriptor),
        stdout=subprocess.DEVNULL,
        pass_fds=[live.descriptor],
        start_new_session=True,
    )
    live.hand_to(process.pid)
    assert process.stdin is not None
    with process.stdin:
        process.stdin.write(msgspec.json.encode(work))
    threading.Thread(target=process.wait, daemon=True).start()


def take_over(kind: type[_Work]) -> tuple[_Work, LiveFile]:
    """The other end of `detach`."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    path, descriptor = sys.argv[1:]
    work = msgspec.json.decode(sys.stdin.buffer.read(), type=kind)  # sent after the lock
    return work, LiveFile.inherit(Path(path), int(descriptor))


def clear_refusal(path: Path, new_folders: Sequence[Path] = ()) -> None:
    """By now the user has been told. One who left earlier finds the reason in `critlab list`."""
    with suppress(OSError, InputError):
        status = read_live(path)
        if status and status.progress and status.progress.state == "refused":
            live = LiveFile.lock(path)
            live.new_folders = list(new_folders)
            live.remove()
        if not is_session(path):
            index.forget(path)


def stop(path: StrPath) -> bool:
    """Returns at once, with False if the run is not live."""
    return send(session_path(path), STOP)
