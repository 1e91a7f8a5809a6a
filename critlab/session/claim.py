"""Taking a session's name for a new run, without harming what is there."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from critlab.errors import InputError
from critlab.session.live import LiveFile
from critlab.session.records import Origin, Session
from critlab.session.storage import (
    CHECKPOINT,
    JOURNAL,
    LIVE,
    PARTIAL,
    StrPath,
    beside,
    session_path,
    sessions_folder,
)


def claim(
    out: StrPath | None,
    config: dict[str, Any],
    *,
    origin: Origin = "unknown",
    name: str = "run",
    overwrite: bool = False,
) -> LiveFile:
    """Become the one writer of `out`, or of a new file named after `name` and the time.

    Nothing that is already there changes until a recorder begins.
    """
    path = _dated(name) if out is None else session_path(out)
    with locking(path, rename=out is None) as live:
        if not overwrite and (live.path.exists() or beside(live.path, JOURNAL).exists()):
            raise InputError(f"{path} exists: choose another --out, or add --overwrite.")
        beside(live.path, CHECKPOINT + PARTIAL).unlink(missing_ok=True)  # also the longest name
        live.reset(Session(origin=origin, config=config))
    return live


@contextmanager
def locking(path: Path, rename: bool = False) -> Iterator[LiveFile]:
    """Lock `path`, or with `rename` a free name like it. If the block fails, nothing is left."""
    try:
        new_folders = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        if rename:
            path = _reserve_free_name(path)
        elif path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file: give --out a name such as run.json.")
        with ExitStack() as undo:
            live = LiveFile.lock(path)
            live.new_folders = new_folders
            undo.callback(live.remove)
            yield live
            undo.pop_all()
    except OSError as error:
        cause = f"{path.parent} is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write {path}: {cause}. Choose another --out.") from None
    except UnicodeEncodeError as error:
        raise InputError(f"A session cannot hold the name {error.object!r}: rename it.") from None


def _dated(name: str) -> Path:
    return sessions_folder() / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}.json"


def _reserve_free_name(wanted: Path) -> Path:
    path, count = wanted, 1
    while True:
        with suppress(FileExistsError):
            beside(path, LIVE).touch(exist_ok=False)
            if not path.exists():
                return path
            beside(path, LIVE).unlink()
        count += 1
        path = wanted.with_stem(f"{wanted.stem}-{count}")
