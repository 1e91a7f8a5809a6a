"""A lock that asks nothing of the file system but exclusive creation.

Cluster file systems may have no `flock`, keep it to one host, or make it block readers. So a lock
here is a file that begins with the name of its holder, who rewrites that every second. Where the
holder's process can be looked up, that tells whether it lives. From elsewhere, the rewriting does.
"""

import errno
import functools
import hashlib
import os
import socket
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import psutil

from critlab.formatting import tell
from critlab.session.codec import DAMAGE
from critlab.session.storage import PARTIAL, beside

_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)
HEADER = 512  # bytes; the rest of the file is the holder's to use
_SEAL = 8  # its last bytes, a checksum: damage must not turn a dead holder into a distant one
RENEW_SECONDS = 1.0
EXPIRY_SECONDS = 30.0
_MISSED_RENEWALS = 3
_START_ERROR_SECONDS = 2  # the boot time is known to the second, and moves with the clock


class Holder(msgspec.Struct, frozen=True, kw_only=True):
    token: str  # of this one lease
    host: str
    scope: str  # within which `pid` means this process
    pid: int
    started: float  # seconds after boot, since a pid is used again
    inode: int  # so that a copy of the file is not taken for the lock
    renewed: float
    released: bool

    @property
    def is_local(self) -> bool:
        return self.scope == _scope()

    def has_ended(self) -> bool:
        """True only if that is certain."""
        if self.released or not self.is_local:
            return self.released
        started = _started(self.pid)
        return started is None or abs(started - self.started) > _START_ERROR_SECONDS


_NOBODY = Holder(token="", host="", scope="", pid=0, started=0, inode=0, renewed=0, released=False)


class Lock(NamedTuple):
    """A lock's file as it was read."""

    holder: Holder  # nobody if the file is damaged, or so new that it is empty
    inode: int
    text: bytes

    def is_alive(self) -> bool:
        holder = self.holder
        if holder.has_ended():
            return False
        if holder.is_local:
            return holder.inode == self.inode
        return time.time() - holder.renewed < EXPIRY_SECONDS


class Taken(Exception):
    def __init__(self, holder: Holder) -> None:
        self.holder = holder


def read_lock(file: Path) -> Lock | None:
    try:
        with file.open("rb") as opened:
            inode, text = os.fstat(opened.fileno()).st_ino, opened.read()
    except OSError as error:
        if error.errno in _GONE:
            return None
        raise
    return Lock(_holder_in(text), inode, text)


class Lease:
    def __init__(self, file: Path, descriptor: int) -> None:
        """Hold the lock in `file`, which was just created or has been handed to this process."""
        self.file, self.descriptor = file, descriptor
        self._holder = _naming(os.getpid(), descriptor)
        self._mine, self._checked = True, 0.0
        self._writing, self._ended = threading.Lock(), threading.Event()
        self._write(descriptor)
        self._renew()
        with suppress(RuntimeError):  # Python 3.12 starts none at exit; `is_held` renews too
            threading.Thread(target=self._keep_renewing, daemon=True).start()

    @classmethod
    def create(cls, file: Path) -> Self:
        """Raises FileExistsError if there is a lock, be it dead or alive."""
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            return cls(file, descriptor)
        except BaseException:
            os.close(descriptor)
            file.unlink()
            raise

    @classmethod
    def acquire(cls, file: Path) -> Self:
        """Replaces a dead holder's lock. Raises Taken if its holder lives."""
        while True:
            with suppress(FileExistsError):
                return cls.create(file)
            if file.is_symlink():  # it would be there to `create`, and not there to `read_lock`
                file.unlink()
            dead = _await_death(file)
            # Of two that found it dead, the slower must not delete the other's new lock.
            turn = cls.acquire(beside(file, PARTIAL))
            try:
                if dead and read_lock(file) == dead:
                    file.unlink(missing_ok=True)
            finally:
                turn.remove()

    def is_held(self) -> bool:
        # A process that was suspended may have been replaced, and its host may not know yet.
        if abs(time.time() - self._checked) > (_MISSED_RENEWALS - 1) * RENEW_SECONDS:
            self._renew()
        try:
            return self._mine and os.path.samestat(os.fstat(self.descriptor), self.file.stat())
        except OSError as error:
            if error.errno in _GONE:
                return False
            raise

    def hand_to(self, pid: int) -> None:
        """Name a child, which has the descriptor, so that the lock is never seen unheld."""
        self._close(_naming(pid, self.descriptor))

    def release(self) -> None:
        """Let go, and leave the file for others to read."""
        self._close(msgspec.structs.replace(self._holder, released=True))

    def remove(self) -> None:
        held = self.is_held()
        # Closed first, as NFS and SMB keep an open file's name. Not released, or another
        # process could put its own lock there just in time to have it deleted.
        self._close(msgspec.structs.replace(self._holder, released=not held))
        if held:
            self.file.unlink(missing_ok=True)

    def _close(self, last: Holder) -> None:
        with self._writing:
            self._ended.set()
            self._holder = last
            with suppress(OSError):  # the file may be gone from its server
                self._write(self.descriptor)
            with suppress(OSError):
                os.close(self.descriptor)
            self.descriptor = -1

    def _keep_renewing(self) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            self._renew()

    def _renew(self) -> None:
        """Opens the file anew: NFS fetches others' writes on opening, and sends ours on closing."""
        with self._writing, suppress(OSError):  # `is_held` finds out if the file is gone
            if not self._ended.is_set():
                now = time.time()
                with self.file.open("r+b", buffering=0) as file:
                    self._mine = _holder_in(file.read(HEADER)).token == self._holder.token
                    if self._mine:
                        self._write(file.fileno())
                self._checked = now

    def _write(self, descriptor: int) -> None:
        holder = msgspec.structs.replace(self._holder, renewed=time.time())
        os.pwrite(descriptor, _sealed(msgspec.json.encode(holder)), 0)


def _await_death(file: Path) -> Lock | None:
    """The lock as its holder left it. Hosts' clocks may differ, so it is watched as well."""
    first, start, told = read_lock(file), time.monotonic(), False
    while (seen := read_lock(file)) and not seen.holder.has_ended():
        holder = seen.holder
        if seen != first or (holder.is_local and seen.is_alive()):
            raise Taken(holder)
        watched = time.monotonic() - start
        if watched > _MISSED_RENEWALS * RENEW_SECONDS:
            if watched > EXPIRY_SECONDS or not seen.is_alive():
                break
            if not told:
                told = True
                tell(f"Waiting up to {EXPIRY_SECONDS:.0f} s for a run on {holder.host} to answer.")
        time.sleep(RENEW_SECONDS / 20)
    return seen


def _sealed(name: bytes) -> bytes:
    name = name.ljust(HEADER - _SEAL)
    return name + b"%08x" % zlib.crc32(name)


def _holder_in(text: bytes) -> Holder:
    with suppress(*DAMAGE):
        if text[:HEADER] == _sealed(name := text[: HEADER - _SEAL]):
            return msgspec.json.decode(name, type=Holder)
    return _NOBODY


def _naming(pid: int, descriptor: int) -> Holder:
    return Holder(
        token=os.urandom(8).hex(),
        host=socket.gethostname()[:64],
        scope=_scope(),
        pid=pid,
        started=_started(pid) or 0.0,
        inode=os.fstat(descriptor).st_ino,
        renewed=time.time(),
        released=False,
    )


def _started(pid: int) -> float | None:
    """None if there is no such process."""
    try:
        boot, process = psutil.boot_time(), psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time() - boot
    except (psutil.Error, ValueError, OverflowError):
        return None


@functools.cache
def _scope() -> str:
    """The same for all who can look up each other's pids: one user, container and boot."""
    parts: list[object] = [socket.gethostname(), os.getuid()]
    if psutil.LINUX:
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(Path("/proc/self/ns/pid").stat().st_ino)
    else:
        parts.append(psutil.boot_time())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
