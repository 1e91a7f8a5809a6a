"""The sessions that a name can reach: indexed runs, the sessions folder and the examples."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from critlab.config.option import did_you_mean
from critlab.errors import InputError
from critlab.paths import example_sessions
from critlab.session.feed import LIVE_STATES, Feed
from critlab.session.index import indexed_runs
from critlab.session.live import Progress, is_alive
from critlab.session.records import Session
from critlab.session.storage import (
    CHECKPOINT,
    JOURNAL,
    LIVE,
    beside,
    is_session,
    session_path,
    sessions_folder,
)


@dataclass(frozen=True)
class Entry:
    """A session at a glance."""

    path: Path
    status: str  # the session's own, or "starting", "paused", "dead" or "unreadable"
    session: Session  # with no more than its last snapshots
    progress: Progress
    modified: float
    example: bool

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def live(self) -> bool:
        return self.status in LIVE_STATES

    @property
    def accuracy(self) -> float | None:
        return self.session.snapshots[-1].accuracy if self.session.snapshots else None


def list_sessions() -> list[Entry]:
    """Live runs first, then the newest, then the examples."""
    examples = set(map(session_path, example_sessions()))
    entries = [_entry(path, path in examples) for path in _known() if not path.is_dir()]
    return sorted(entries, key=lambda e: (not e.live, e.example, 0 if e.example else -e.modified))


def _entry(path: Path, example: bool) -> Entry:
    modified = 0.0
    for suffix in ("", JOURNAL, LIVE):
        with suppress(OSError):
            modified = max(modified, beside(path, suffix).stat().st_mtime)
    try:
        feed = Feed(path, skim=True)
    except InputError as error:
        unread = Session(status="failed", message=str(error))
        return Entry(path, "unreadable", unread, Progress(), modified, example)
    status = feed.session.status if feed.state in ("ended", "refused") else feed.state
    return Entry(path, status, feed.session, feed.progress, modified, example)


def _known() -> list[Path]:
    nearby = map(session_path, sorted(sessions_folder().glob("*.json")))
    return list(dict.fromkeys([*indexed_runs(), *nearby, *map(session_path, example_sessions())]))


def find_session(name: str) -> Path:
    """The session (or sweep folder) meant by a path, or by a name as `critlab list` shows it."""
    for suffix in (JOURNAL, LIVE, CHECKPOINT):
        name = name.removesuffix(suffix)
    for path in (session_path(name), session_path(f"{name}.json")):
        if is_session(path):
            return path
    if name and os.path.isdir(session_path(name)):  # noqa: PTH112 (Path's own raises)
        return session_path(name)
    known = _known()
    for stem in (name.removesuffix(".json"), f"example-{name}"):
        if matches := [path for path in known if path.stem == stem]:
            return _only(matches, f"Several sessions are named {name}")
    hint = did_you_mean(name, (path.stem for path in known)) or " `critlab list` shows them all."
    raise InputError(f"There is no session {name!r}.{hint}")


def only_live_run() -> Path:
    """The run that a command with no SESSION means."""
    live = [path for path in _known() if is_alive(path)]
    if not live:
        raise InputError("No run is live. `critlab list` shows the sessions.")
    return _only(live, "Several runs are live")


def _only(paths: Sequence[Path], problem: str) -> Path:
    if len(paths) > 1:
        shown = ", ".join(map(str, paths[:5])) + (", ..." if len(paths) > 5 else "")
        raise InputError(f"{problem}: name one of {shown}.")
    return paths[0]
