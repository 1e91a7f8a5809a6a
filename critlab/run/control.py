"""Starting a run in the background, and steering any live run from another process."""

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from critlab.config import Config
from critlab.errors import InputError
from critlab.run.job import Job, fresh_job
from critlab.session import index
from critlab.session.live import STOP, LiveFile, read_live, send
from critlab.session.storage import StrPath, is_session, session_path


def launch(config: Config, *, overwrite: bool = False) -> Path:
    """Start a run that outlives this process, and return its session's path at once.

    Bad input that only the worker can find shows as the `error` of a `Feed`.
    """
    return launch_job(fresh_job(config, overwrite=overwrite))


def launch_job(job: Job) -> Path:
    live = job.live
    detach("critlab.run.worker", live, str(os.getpid()), "resume" if job.resumed else "fresh")
    index.remember(live.path)
    atexit.register(clear_refusal, live.path, live.new_folders)
    return live.path


def detach(module: str, live: LiveFile, *arguments: str) -> None:
    """Hand `live` to `python -m module PATH DESCRIPTOR *arguments`, which has no terminal."""
    # -P: a numpy.py in the user's folder must not stand in for the real one.
    command = [sys.executable, "-P", "-m", module, str(live.path), str(live.descriptor), *arguments]
    # The worker inherits the lock, so there is no moment at which the run looks dead.
    worker = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[live.descriptor],
        start_new_session=True,
    )
    live.close()
    threading.Thread(target=worker.wait, daemon=True).start()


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
