"""The files that make up a session on disk, and how one is replaced safely."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_state_path

StrPath = str | os.PathLike[str]

JOURNAL = ".journal"
RECENT = ".recent"
LIVE = ".live"
REQUEST = ".request"
CHECKPOINT = ".checkpoint.npz"
PARTIAL = ".partial"
COMPANIONS = (JOURNAL, RECENT, LIVE, REQUEST, CHECKPOINT)

# For each session that this process has locked: a check that raises if the lock is lost.
write_guards: dict[Path, Callable[[], None]] = {}


def session_path(path: StrPath) -> Path:
    """One spelling for each session, so that links to it share its journal and lock."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (Path's own raises)


def beside(path: Path, suffix: str) -> Path:
    return Path(f"{path}{suffix}")


def _session_of(file: Path) -> Path:
    suffix = next((end for end in COMPANIONS if file.name.endswith(end)), "")
    return Path(str(file).removesuffix(suffix))


def is_session(path: Path) -> bool:
    """Whether a run is, or was about to be, recorded at `path`."""
    return any(os.path.isfile(beside(path, suffix)) for suffix in ("", JOURNAL, LIVE))  # noqa: PTH113


def sessions_folder() -> Path:
    return session_path(os.environ.get("CRITLAB_SESSIONS") or "sessions")


def state_folder() -> Path:
    return user_state_path("critlab")


def link_in_state(name: str, target: Path) -> None:
    """A home folder that is full or read-only costs the link, and nothing else."""
    link = state_folder() / name
    with suppress(OSError):
        link.parent.mkdir(parents=True, exist_ok=True)
        if link.is_symlink() and link.readlink() != target:
            link.unlink()
        with suppress(FileExistsError):
            link.symlink_to(target)
        os.utime(link, follow_symlinks=False)


def keep_permissions(descriptor: int, path: Path, writable: bool = False) -> None:
    """Give an open file those of `path`. A session's new companion gets the session's."""
    session = _session_of(path)
    writable = writable or session != path
    for model in (path, session):
        with suppress(FileNotFoundError):
            found = model.stat()
            mode = stat.S_IMODE(found.st_mode)
            with suppress(OSError):  # not every user may, and not every file system can
                os.fchown(descriptor, -1, found.st_gid)
            with suppress(OSError):
                os.fchmod(descriptor, mode | stat.S_IWUSR if writable else mode)
            return


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is whole, and if `durable` on the disk, or never.

    A run can be suspended at any point, and wake to find that its session is another's.
    """
    partial, require_lock = beside(path, PARTIAL), write_guards.get(_session_of(path), bool)
    require_lock()
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            keep_permissions(file.fileno(), path)
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        require_lock()
        partial.replace(path)
    except BaseException:
        require_lock()  # or else the partial file may be the other run's
        partial.unlink(missing_ok=True)
        raise


def outer_lines(file: BinaryIO, count: int) -> list[bytes]:
    """The next `count` whole lines of `file` and its last `count`, with no line twice."""
    first = [line for line in islice(file, count) if line.endswith(b"\n")]
    return first + _last_lines(file, count)


def _last_lines(file: BinaryIO, count: int) -> list[bytes]:
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    size = 1 << 16
    while True:
        offset = file.seek(max(start, end - size))
        lines = [line for line in file if line.endswith(b"\n")]
        if offset == start or len(lines) > count:
            return lines[-count:]
        size *= 4
