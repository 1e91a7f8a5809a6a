"""The per-user index of runs: a folder of links, so that writers need no lock."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from critlab.session.live import is_alive
from critlab.session.storage import is_session, link_in_state, state_folder
from critlab.session.sweep import MANIFEST

_KEPT = 200


def _folder() -> Path:
    return state_folder() / "runs"


def _link(path: Path) -> Path:
    return _folder() / hashlib.sha256(os.fsencode(path)).hexdigest()[:24]


def remember(path: Path) -> None:
    link_in_state(f"runs/{_link(path).name}", path)
    with suppress(OSError):
        for old in _entries()[_KEPT:]:
            if not is_alive(old):
                forget(old)


def forget(path: Path) -> None:
    with suppress(OSError):
        _link(path).unlink()


def indexed_runs() -> list[Path]:
    """Newest first. One that is out of sight keeps its entry: its disk may be mounted again."""
    return [path for path in _entries() if is_session(path) or is_session(path / MANIFEST)]


def _entries() -> list[Path]:
    found = []
    for link in _folder().glob("*"):
        with suppress(OSError):
            found.append((link.lstat().st_mtime_ns, link.readlink()))
    return [path for _, path in sorted(found, reverse=True)]
