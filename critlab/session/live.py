"""The small file through which a run and its viewers meet.

The writer holds an exclusive lock on it, which the system drops however the process ends: so the
lock both proves that a run is alive and keeps a second writer out. Its first byte is the viewers'
request; the rest of its first page is the writer's progress, rewritten in place so that it neither
grows nor needs room on a full disk. The run's origin and options follow until it begins.
"""

import fcntl
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self

import msgspec

from critlab.errors import CritlabError, InputError
from critlab.session.codec import DAMAGE
from critlab.session.records import Session, Status
from critlab.session.storage import LIVE, beside, keep_permissions
from critlab.session.sweep import MANIFEST

# The one vocabulary for where a run is. A session's file holds only a `Status`.
State = Literal[
    Status,
    "waiting",  # in a sweep, for its turn
    "starting",
    "paused",
    "refused",  # it never began
    "dead",  # nothing is writing it, and it has no ending
    "unreadable",
]
LIVE_STATES = ("starting", "running", "paused")

Request = Literal[b"r", b"p", b"s"]
RUN: Request = b"r"
PAUSE: Request = b"p"
STOP: Request = b"s"

_PAGE = 4096
_LONGEST_TEXT = 600  # characters: a page holds them even if each needs a six-byte escape
_LOCK_TRIES = 25


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    """Where a run is between its snapshots."""

    state: State = "starting"
    activity: str = ""  # such as "Loading data"; empty while training; the cause of a failure
    is_update: bool = False  # the activity is the one before, with a new figure
    step: int = 0
    total_steps: int | None = None
    train_loss: float | None = None  # over the last few steps
    seconds: float = 0.0
    steps_per_second: float | None = None
    seconds_left: float | None = None
    pid: int = 0
    gpu: int | None = None  # the index of the one in use
    launcher: int = 0  # the process that waits to hear of a refusal
    exit_status: int = 0  # of a refusal


class LiveStatus(NamedTuple):
    alive: bool
    progress: Progress | None  # None if it was caught half written
    session: Session  # only its origin and options


class LockLost(CritlabError):
    """The session's name may be another run's by now, so nothing more is written under it."""


class LiveFile:
    """The writer's side."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self.descriptor = descriptor
        self.new_folders: list[Path] = []  # made for this run, innermost first
        self._closing = threading.Lock()

    @classmethod
    def lock(cls, path: Path) -> Self:
        """Become the one writer of the session at `path`."""
        live = beside(path, LIVE)
        # Viewers hold the lock for an instant, and a run that is ending unlinks the file.
        for _ in range(_LOCK_TRIES):
            descriptor = os.open(live, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), live.stat()):
                    return cls(path, os.dup(descriptor))
            except (BlockingIOError, FileNotFoundError):
                time.sleep(0.01)
            finally:
                os.close(descriptor)
        raise InputError(
            f"{path} is being written by another process. "
            "Watch it with `critlab attach`, or end it with `critlab stop`."
        )

    def reset(self, session: Session) -> None:
        page = RUN + msgspec.json.encode(Progress(activity="Starting"))
        keep_permissions(self.descriptor, self.path, writable=True)
        os.ftruncate(self.descriptor, 0)
        with open(self.descriptor, "wb", closefd=False) as file:
            file.write(page.ljust(_PAGE) + msgspec.json.encode(session))

    def drop_options(self) -> None:
        """Once the session has them. These name the user's folders."""
        os.ftruncate(self.descriptor, _PAGE)

    def is_held(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self.descriptor), beside(self.path, LIVE).stat())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def require_held(self) -> None:
        if not self.is_held():
            raise LockLost(
                f"{self.path}{LIVE} was deleted or moved, so recording has stopped. "
                "To end a run and keep it, use `critlab stop`."
            )

    def publish(self, progress: Progress) -> None:
        brief = msgspec.structs.replace(progress, activity=progress.activity[:_LONGEST_TEXT])
        os.pwrite(self.descriptor, msgspec.json.encode(brief).ljust(_PAGE - 1), 1)

    def request(self) -> bytes:
        """Another thread may ask, even once the file is closed."""
        with self._closing:
            return os.pread(self.descriptor, 1, 0) if self.descriptor >= 0 else RUN

    def stop_requested(self) -> bool:
        return self.request() == STOP

    def close(self) -> None:
        with self._closing:
            os.close(self.descriptor)
            self.descriptor = -1

    def remove(self) -> None:
        if self.is_held():
            beside(self.path, LIVE).unlink(missing_ok=True)
        self.close()
        with suppress(OSError):  # they go only if the run left nothing in them
            for folder in self.new_folders:
                folder.rmdir()


def read_live(path: Path) -> LiveStatus | None:
    """What the live file of the session at `path` says, if there is one."""
    try:
        file = beside(path, LIVE).open("rb")
    except FileNotFoundError:
        return None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            alive = False
        except BlockingIOError:
            alive = True
        text = file.read()
    try:
        progress = msgspec.json.decode(text[1:_PAGE], type=Progress)
        return LiveStatus(alive, progress, msgspec.json.decode(text[_PAGE:] or b"{}", type=Session))
    except DAMAGE:
        return LiveStatus(alive, None, Session())


def _written_file(path: Path) -> Path:
    return path / MANIFEST if path.is_dir() else path


def is_alive(path: Path) -> bool:
    """Whether a process is at work on this session, or on the sweep in this folder."""
    status = read_live(_written_file(path))
    return status is not None and status.alive


def send(path: Path, request: Request) -> bool:
    """Leave a request for the writer. False if there is no writer to read it."""
    try:
        if not is_alive(path):
            return False
        with beside(_written_file(path), LIVE).open("r+b", buffering=0) as file:
            if file.read(1) != STOP:
                os.pwrite(file.fileno(), request, 0)
    except FileNotFoundError:
        return False
    return True
