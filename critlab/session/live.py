"""The two small files through which a run and its viewers meet.

Only the run writes to the live file. That is its lock, followed by a page of progress, which is
rewritten in place so that it neither grows nor needs room on a full disk. The run's origin and
options follow until it begins. Only viewers change the request file, which is one byte: NFS sends
whole pages, so a file that both sides wrote would lose a request under the next progress.
"""

import math
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, Self

import msgspec

from critlab.errors import CritlabError, InputError
from critlab.session.codec import DAMAGE
from critlab.session.lease import HEADER, Lease, Taken, read_lock
from critlab.session.records import Session, Status
from critlab.session.storage import LIVE, REQUEST, beside, keep_permissions, write_guards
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
_REOPEN_SECONDS = 0.5


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    """Where a run is between its snapshots."""

    state: State = "starting"
    activity: str = ""  # such as "Loading data"; empty while training; the cause of a failure
    is_update: bool = False  # the activity is the one before, with a new figure
    alert: str = ""  # a line to pass on. Only a listener in the run's own process gets these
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


class Busy(InputError):
    """Another process has the session."""


class LockLost(CritlabError):
    """The session's name may be another run's by now, so nothing more is written under it."""


class LiveFile:
    """The writer's side."""

    def __init__(self, path: Path, lease: Lease) -> None:
        self.path = path
        self.new_folders: list[Path] = []  # made for this run, innermost first
        self._lease = lease
        self._requests = _Requests(beside(path, REQUEST))
        write_guards[path] = self.require_held

    @classmethod
    def lock(cls, path: Path, *, unused: bool = False) -> Self:
        """Become the one writer of the session at `path`.

        With `unused`, a lock of any kind raises FileExistsError, even a dead run's.
        """
        try:
            lease = (Lease.create if unused else Lease.acquire)(beside(path, LIVE))
        except Taken as taken:
            holder = taken.holder
            where = f" ({holder.pid} on {holder.host})" if holder.pid else ""
            raise Busy(
                f"{path} is being written by another process{where}. "
                "Watch it with `critlab attach`, or end it with `critlab stop`."
            ) from None
        live = cls(path, lease)
        try:
            live._requests.create(path)
        except BaseException:
            live.remove()
            raise
        return live

    @classmethod
    def inherit(cls, path: Path, descriptor: int) -> Self:
        """The other end of `hand_to`."""
        return cls(path, Lease(beside(path, LIVE), descriptor))

    @property
    def descriptor(self) -> int:
        return self._lease.descriptor

    def reset(self, session: Session) -> None:
        page = msgspec.json.encode(Progress(activity="Starting")).ljust(_PAGE)
        keep_permissions(self.descriptor, self.path, writable=True)
        with open(self.descriptor, "wb", closefd=False) as file:
            file.seek(HEADER)
            file.write(page + msgspec.json.encode(session))
            file.truncate()

    def drop_options(self) -> None:
        """Once the session has them. These name the user's folders."""
        os.ftruncate(self.descriptor, HEADER + _PAGE)

    def is_held(self) -> bool:
        return self._lease.is_held()

    def require_held(self) -> None:
        if not self.is_held():
            raise LockLost(
                f"{self.path}{LIVE} was deleted or moved, or taken over while this run did not "
                "answer, so recording has stopped. To end a run and keep it, use `critlab stop`."
            )

    def publish(self, progress: Progress) -> None:
        brief = msgspec.structs.replace(progress, activity=progress.activity[:_LONGEST_TEXT])
        os.pwrite(self.descriptor, msgspec.json.encode(brief).ljust(_PAGE), HEADER)

    def request(self) -> bytes:
        """Another thread may ask, even once the file is closed."""
        return self._requests.read()

    def stop_requested(self) -> bool:
        return self.request() == STOP

    def hand_to(self, pid: int) -> None:
        """Leave the lock to a child process that was given `descriptor`."""
        self._leave(drop_requests=False)
        self._lease.hand_to(pid)

    def close(self) -> None:
        """Give up the lock, and leave the last progress for viewers."""
        self._leave(drop_requests=self.is_held())
        self._lease.release()

    def remove(self) -> None:
        self._leave(drop_requests=self.is_held())
        self._lease.remove()
        with suppress(OSError):  # they go only if the run left nothing in them
            for folder in self.new_folders:
                folder.rmdir()

    def _leave(self, drop_requests: bool) -> None:
        if write_guards.get(self.path) == self.require_held:
            del write_guards[self.path]
        self._requests.close()
        if drop_requests:
            with suppress(OSError):
                beside(self.path, REQUEST).unlink()


class _Requests:
    """The writer's view of the request file. Cheap to read, since a run does so at every step."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._open_again = 0.0
        self._reading = threading.Lock()

    def create(self, session: Path) -> None:
        """Before any request, since NFS would remember for a minute that it found no file."""
        self._path.unlink(missing_ok=True)
        with self._path.open("xb") as file:
            keep_permissions(file.fileno(), session, writable=True)
            file.write(RUN)

    def read(self) -> bytes:
        with self._reading, suppress(OSError):
            # NFS shows another host's write only to those who open the file after it.
            if (now := time.monotonic()) >= self._open_again:
                self._drop(open_again=now + _REOPEN_SECONDS)
                self._file = self._path.open("rb", buffering=0)
            if self._file:
                return os.pread(self._file.fileno(), 1, 0)
        return RUN

    def close(self) -> None:
        with self._reading:
            self._drop(open_again=math.inf)

    def _drop(self, open_again: float) -> None:
        file, self._file, self._open_again = self._file, None, open_again
        if file:
            file.close()


def read_live(path: Path) -> LiveStatus | None:
    """What the live file of the session at `path` says, if there is one."""
    lock = read_lock(beside(path, LIVE))
    if lock is None:
        return None
    alive = lock.is_alive()
    if not alive:  # its holder may have ended, or handed it on, since the file was read
        if (lock := read_lock(beside(path, LIVE))) is None:
            return None
        alive = lock.is_alive()
    page, options = lock.text[HEADER : HEADER + _PAGE], lock.text[HEADER + _PAGE :]
    try:
        progress = msgspec.json.decode(page, type=Progress)
        return LiveStatus(alive, progress, msgspec.json.decode(options or b"{}", type=Session))
    except DAMAGE:
        return LiveStatus(alive, None, Session())


def _written_file(path: Path) -> Path:
    return path / MANIFEST if path.is_dir() else path


def is_alive(path: Path) -> bool:
    """Whether a process is at work on this session, or on the sweep in this folder."""
    try:
        status = read_live(_written_file(path))
    except NotADirectoryError:  # a run in a sweep's file
        return False
    return status is not None and status.alive


def send(path: Path, request: Request) -> bool:
    """Leave a request for the writer. False if there is no writer to read it."""
    try:
        if not is_alive(path):
            return False
        with beside(_written_file(path), REQUEST).open("r+b", buffering=0) as file:
            if file.read(1) != STOP:
                os.pwrite(file.fileno(), request, 0)
    except FileNotFoundError:
        return False
    return True
