"""A sweep as one JSON file. It stands for the folder: its runs have the paths `FILE/RUN.json`."""

import codecs
import functools
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from critlab.errors import InputError
from critlab.formatting import counted
from critlab.session.codec import DAMAGE, decode_session
from critlab.session.kinds import is_sweep_file
from critlab.session.records import Session
from critlab.session.sweep import Sweep, damaged, decode_sweep

Index = TypeVar("Index")
Record = TypeVar("Record")


class SweepFile(msgspec.Struct, Generic[Index, Record], kw_only=True):
    """A sweep with its sessions."""

    sweep: Index
    runs: list[Record]  # in the sweep's order, without the missing ones
    missing: dict[str, str] = {}  # by a run's name: why it has no session, or "" if it waits
    summary: Any = None  # for other programs: critlab works it out again


class _Parts(SweepFile[msgspec.Raw, msgspec.Raw], kw_only=True):
    summary: msgspec.Raw = msgspec.Raw()


class Contents(NamedTuple):
    sweep: Sweep
    sessions: dict[str, msgspec.Raw]  # by the run's name
    missing: dict[str, str]


def read_sweep_file(path: Path) -> Contents:
    try:
        status = path.stat()
        return _contents(path, status.st_ino, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


@functools.lru_cache(maxsize=1)  # its runs are asked for one by one
def _contents(path: Path, *version: int) -> Contents:
    try:
        parts = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=_Parts)
    except DAMAGE as damage:
        raise damaged(path, str(damage)) from None
    sweep = decode_sweep(bytes(parts.sweep), path)
    names = [run.file for run in sweep.runs() if run.file not in parts.missing]
    if len(names) != len(parts.runs):
        cause = f"it lists {counted(len(names), 'session')} and holds {len(parts.runs):,}"
        raise damaged(path, cause)
    return Contents(sweep, dict(zip(names, parts.runs, strict=True)), parts.missing)


def holder_of(path: Path) -> Path | None:
    """The sweep's file that `path` leads into, if it does."""
    if path.parent.is_dir():
        return None
    return next((above for above in path.parents if is_sweep_file(above)), None)


def read_member(holder: Path, path: Path) -> Session:
    sessions, name = read_sweep_file(holder).sessions, str(path).removeprefix(f"{holder}/")
    if name not in sessions:
        example = f" Its runs have names such as {next(iter(sessions))}." if sessions else ""
        raise InputError(f"{holder} holds no session {name}.{example}")
    return decode_session(bytes(sessions[name]), path)
