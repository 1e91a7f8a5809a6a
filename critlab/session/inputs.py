"""Where a session's input files are: absolute in memory, and relative to the session on disk."""

import os
from pathlib import Path
from typing import Any

from critlab.config import NAMED_DATA
from critlab.session.records import Input, Session
from critlab.session.storage import link_in_state, state_folder

_MOST_STEPS_UP = 2  # from a sweep's folder in sessions/ to its project


def describe_input(file: str, folder: Path, checksum: str = "") -> Input:
    """How a session in `folder` names `file`. The way to a file outside its project is private."""
    # As typed first: a link inside the project moves with it, wherever it leads.
    for path in (Path(file), Path(os.path.realpath(file))):
        if _in_one_project(path, folder):
            return Input(_unlike_a_set(os.path.relpath(path, folder)), checksum)
    return Input(_unlike_a_set(Path(file).name), checksum, outside=True)


def _unlike_a_set(path: str) -> str:
    return f"./{path}" if path.lower() in NAMED_DATA else path


def _in_one_project(file: Path, folder: Path) -> bool:
    shared = Path(os.path.commonpath([file, folder]))
    home = Path(os.path.realpath(Path.home()))
    if shared == home or shared in home.parents:
        return False
    steps_up = len(folder.relative_to(shared).parts)
    return steps_up <= _MOST_STEPS_UP or shared == Path(os.path.realpath(os.curdir))


def identity(session: Session) -> dict[str, Any]:
    """Its options, with each file as its name and checksum: one path may hold many contents."""
    return session.config | {
        name: f"{Path(file.path).name} {file.checksum[:8]}".rstrip()
        for name, file in session.inputs.items()
    }


def remember_input(file: str, checksum: str) -> None:
    """So that this user finds it again when the session alone does not lead to it."""
    link_in_state(f"inputs/{checksum}", Path(file))


def locate_input(stored: Input, folder: Path) -> str:
    """Where the file is, or else where it should be put. Nothing is read from it."""
    places = [os.path.normpath(folder / stored.path)]
    expected = places[0]
    link = state_folder() / "inputs" / stored.checksum
    if stored.checksum.isalnum() and os.path.islink(link):  # noqa: PTH114 (Path's own raises)
        places.insert(0 if stored.outside else 1, str(link.readlink()))
    return next(filter(os.path.exists, places), expected)


def locate_moved(file: str, folder: Path) -> str:
    """Format 1 has absolute paths: find one's tail near the session, in case its project moved."""
    parts = Path(file).parts
    bases = [folder, *folder.parents][: _MOST_STEPS_UP + 1]
    tails = (Path(*parts[start:]) for start in range(1, len(parts)))
    moved = (str(base / tail) for tail in tails for base in bases)
    return file if os.path.exists(file) else next(filter(os.path.exists, moved), file)  # noqa: PTH110
