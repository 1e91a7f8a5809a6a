"""Taking a session's name for a new run, without harming what is there."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from critlab.config import input_files
from critlab.errors import InputError
from critlab.session.kinds import is_sweep_file
from critlab.session.live import LiveFile
from critlab.session.records import Origin, Session
from critlab.session.storage import (
    CHECKPOINT,
    COMPANIONS,
    JOURNAL,
    PARTIAL,
    StrPath,
    beside,
    session_path,
    sessions_folder,
)
from critlab.session.sweep import is_manifest

_SESSION_START = b'{"format":'


class Exists(InputError):
    """The name is that of an earlier session."""


def claim(
    out: StrPath | None,
    config: dict[str, Any],
    *,
    origin: Origin = "unknown",
    name: str = "run",
    overwrite: bool = False,
    continues: bool = False,
) -> LiveFile:
    """Become the one writer of `out`, or of a new file named after `name` and the time.

    Nothing that is already there changes until a recorder begins. A run that `continues` what
    is there has checked it already.
    """
    path = _dated(name) if out is None else session_path(out)
    if path.name.endswith((*COMPANIONS, PARTIAL)):
        raise InputError(f"{path} is named like a session's own file: choose another --out.")
    for option, file in input_files(config).items():
        if would_replace(path, file):
            raise InputError(f"{path} is this run's --{option}: choose another --out.")
    with locking(path, rename=out is None) as live:
        if not continues:
            _check_replaceable(live.path, overwrite)
        beside(live.path, CHECKPOINT + PARTIAL).unlink(missing_ok=True)  # also the longest name
        live.reset(Session(origin=origin, config=config))
    return live


def would_replace(path: Path, source: str) -> bool:
    """Whether writing `path` would destroy the file `source`, or a part of that folder."""
    # A session may be kept in a data folder.
    inside = path.is_relative_to(session_path(source)) and path.suffix != ".json"
    return os.path.isfile(path) and (inside or path == session_path(source))  # noqa: PTH113


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if path.exists() and (other := _other_than_a_session(path)):
        raise InputError(f"{path} is {other}, which a run never replaces: choose another --out.")
    if path.exists() or beside(path, JOURNAL).exists():
        if not overwrite:
            raise Exists(f"{path} exists: choose another --out, or add --overwrite.")
    elif beside(path, CHECKPOINT).exists():
        raise left_behind(path)


def left_behind(path: Path) -> InputError:
    return InputError(
        f"{path}{CHECKPOINT} holds the weights of a session that was renamed or deleted. "
        "Rename it to match that session, or delete it."
    )


def _other_than_a_session(path: Path) -> str | None:
    if is_manifest(path):
        return "a sweep's index"
    if is_sweep_file(path):
        return "a sweep"
    with path.open("rb") as file:
        start = file.read(len(_SESSION_START))
    is_session = path.suffix.lower() == ".json" or start in (b"", _SESSION_START)
    return None if is_session else "not a session"


@contextmanager
def locking(path: Path, rename: bool = False) -> Iterator[LiveFile]:
    """Lock `path`, or with `rename` a free name like it. If the block fails, nothing is left."""
    try:
        new_folders = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        if not rename and path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file: give --out a name such as run.json.")
        with ExitStack() as undo:
            live = _lock_free_name(path) if rename else LiveFile.lock(path)
            live.new_folders = new_folders
            undo.callback(live.remove)
            yield live
            undo.pop_all()
    except OSError as error:
        cause = f"{path.parent} is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write {path}: {cause}. Choose another --out.") from None
    except UnicodeEncodeError as error:
        raise InputError(f"A session cannot hold the name {error.object!r}: rename it.") from None


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Be the one writer of a session for a moment. Raises Busy if it has one."""
    live = LiveFile.lock(path)
    try:
        yield
    finally:
        live.remove()


def _dated(name: str) -> Path:
    return sessions_folder() / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}.json"


def _lock_free_name(wanted: Path) -> LiveFile:
    path, count = wanted, 1
    while True:
        with suppress(FileExistsError):
            live = LiveFile.lock(path, unused=True)
            if not any(beside(path, end).exists() for end in ("", JOURNAL, CHECKPOINT)):
                return live
            live.remove()
        count += 1
        path = wanted.with_stem(f"{wanted.stem}-{count}")
