"""Steering what is on screen, be it a run or a sweep, and the words printed on leaving it."""

import shlex
import time
from pathlib import Path

from critlab.errors import InputError
from critlab.formatting import printable
from critlab.session.live import STOP, Request, is_alive, send
from critlab.session.storage import CHECKPOINT, beside

_STOP_SECONDS = 30.0


def steer(path: Path, request: Request) -> None:
    try:
        send(path, request)
    except OSError as error:
        raise InputError(f"Cannot steer {path}: {error.strerror}. Its owner can.") from None


def stop_and_wait(path: Path) -> None:
    steer(path, STOP)
    deadline = time.monotonic() + _STOP_SECONDS
    while is_alive(path) and time.monotonic() < deadline:
        time.sleep(0.05)


def way_back(path: Path, stopped: bool) -> str:
    """How the run was left, and the command to come back to it."""
    name = printable(shlex.quote(str(path)))
    if is_alive(path):
        return f"It is still running. To come back:\n    critlab attach {name}"
    if stopped and beside(path, CHECKPOINT).exists():
        return f"Stopped and saved. To continue:\n    critlab resume {name}"
    return f"To see it again:\n    critlab replay {name}" if path.exists() else ""
