"""The files that make up a session on disk, and how one is replaced safely."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]

JOURNAL = ".journal"
LIVE = ".live"
CHECKPOINT = ".checkpoint.npz"
PARTIAL = ".partial"


def session_path(path: StrPath) -> Path:
    """One spelling for each session, so that links to it share its journal and lock."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (Path's own raises)


def beside(path: Path, suffix: str) -> Path:
    return Path(f"{path}{suffix}")


def is_session(path: Path) -> bool:
    """Whether a run is, or was about to be, recorded at `path`."""
    return any(os.path.isfile(beside(path, suffix)) for suffix in ("", JOURNAL, LIVE))  # noqa: PTH113


def sessions_folder() -> Path:
    return session_path(os.environ.get("CRITLAB_SESSIONS") or "sessions")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is whole and on the disk, or never."""
    partial = beside(path, PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
