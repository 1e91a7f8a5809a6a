"""What a file or a folder holds, told from the first bytes alone."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OPENING = rb"(\xef\xbb\xbf)?\s*\{\s*"
_SESSION = re.compile(_OPENING + rb'"format"\s*:\s*\d+\s*,\s*"status"')
_SWEEP_FILE = re.compile(_OPENING + rb'"(sweep|runs|missing|summary)"\s*:')
_MOST_LEVELS = 3


def _start(path: Path) -> bytes:
    with suppress(OSError, ValueError):
        if path.is_file():  # a pipe would never answer
            with path.open("rb", buffering=0) as file:
                return file.read(100)
    return b""


def is_sweep_text(text: bytes) -> bool:
    return bool(_SWEEP_FILE.match(text))


def is_sweep_file(path: Path) -> bool:
    return is_sweep_text(_start(path))


def is_session_file(path: Path) -> bool:
    return bool(_SESSION.match(_start(path)))


def has_many_runs(path: Path) -> bool:
    """For a path that `find_session` gave: whether it is a sweep of any kind."""
    return path.is_dir() or is_sweep_file(path)


def sessions_level(folder: Path) -> int | None:
    """How many folders down the nearest sessions lie, as in `runs/depth4/seed0/run.json`."""
    for level in range(_MOST_LEVELS):
        names = (name for name, _ in entries(folder, level) if name.endswith(".json"))
        if any(is_session_file(folder / name) for name in names):
            return level
    return None


def entries(folder: Path, level: int) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """What lies so many folders down and is not hidden, by its path from `folder`."""
    with suppress(OSError), os.scandir(folder) as found:
        for entry in found:
            if entry.name.startswith("."):
                continue
            if not level:
                yield entry.name, entry
            elif entry.is_dir():
                for name, inner in entries(Path(entry), level - 1):
                    yield f"{entry.name}/{name}", inner
