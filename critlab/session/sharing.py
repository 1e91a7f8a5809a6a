"""What stays out of a session's file, so that it is safe to send: folders, and users' samples."""

import os
import re
from pathlib import Path, PurePath
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from critlab.session.records import Session, Snapshot, Verdict

# The folders of an absolute path in a sentence. Not those of a URL, a ratio or a layer's name.
_FOLDERS = re.compile(r"""(?<![^\s'"`(\[=])~?/(?:[^/\s'"]+/)+""")
_TEXT_FIELDS = ("message", "config", "environment", "notes", "verdict", "alerts")


def has_private_samples(session: Session) -> bool:
    """A named set is public, and its name is no path."""
    return PurePath(str(session.config.get("data"))).is_absolute()


def without_samples(snapshot: Snapshot) -> Snapshot:
    if not snapshot.maps:
        return snapshot
    return replace(snapshot, maps=[replace(maps, image=None, label=None) for maps in snapshot.maps])


def shared_snapshots(session: Session) -> list[Snapshot]:
    if has_private_samples(session):
        return [without_samples(snapshot) for snapshot in session.snapshots]
    return session.snapshots


def shared_head(session: Session) -> dict[str, Any]:
    """Every field but the snapshots, as it is written."""
    head = asdict(session)
    del head["snapshots"]
    paths = _paths(session)
    head["config"] = {
        name: PurePath(value).name if _is_absolute(value) else value
        for name, value in session.config.items()
    }
    for field in _TEXT_FIELDS:
        head[field] = _without_folders(msgspec.to_builtins(head[field]), paths)
    head["config"] |= {name: file.path for name, file in session.inputs.items()}
    if session.origin == "model":  # a keyword without its folders would make another model
        head["config"]["set"] = session.config.get("set")
    return head


def shared_session(session: Session) -> Session:
    """As another user would read it from its file."""
    head = shared_head(session)
    texts = msgspec.convert({field: head[field] for field in _TEXT_FIELDS}, Session)
    shared = {field: getattr(texts, field) for field in _TEXT_FIELDS}
    return replace(session, snapshots=shared_snapshots(session), **shared)


def shared_alerts(session: Session) -> Any:
    return _without_folders(msgspec.to_builtins(session.alerts), _paths(session))


def _paths(session: Session) -> list[str]:
    return [value for value in session.config.values() if _is_absolute(value)]


def shared_verdict(verdict: Verdict, paths: list[str]) -> Verdict:
    return msgspec.convert(_without_folders(msgspec.to_builtins(verdict), paths), Verdict)


def shared_text(text: str, paths: list[str]) -> str:
    return str(_without_folders(text, paths))


def _is_absolute(value: object) -> bool:
    return isinstance(value, str) and value.startswith(("/", "~/"))


def _without_folders(value: Any, paths: list[str]) -> Any:
    """Plain data with every absolute path in its text cut down to its last name."""
    if isinstance(value, dict):
        return {key: _without_folders(item, paths) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_folders(item, paths) for item in value]
    if not isinstance(value, str) or "/" not in value:
        return value
    # Known folders go by their exact names, since a space in one would end the pattern's match.
    known = {str(PurePath(path).parent) for path in paths}
    known |= {os.path.realpath(os.curdir), str(Path.home())}
    for folder in sorted(known - {"/"}, key=len, reverse=True):
        value = re.sub(rf"(?<![\w./]){re.escape(folder)}/", "/-/", value)
    return _FOLDERS.sub("", value)
