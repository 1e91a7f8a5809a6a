"""The sessions that a name can reach: indexed runs, the sessions folder and the examples."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from critlab.config.option import did_you_mean
from critlab.errors import InputError
from critlab.formatting import counted, number, percent
from critlab.paths import example_sessions
from critlab.runs.feed import Feed
from critlab.session.derived import r_squared
from critlab.session.index import indexed_runs
from critlab.session.kinds import has_many_runs, sessions_level
from critlab.session.live import LIVE_STATES, Progress, State, is_alive, read_live
from critlab.session.records import Session
from critlab.session.storage import (
    COMPANIONS,
    JOURNAL,
    LIVE,
    beside,
    is_session,
    session_path,
    sessions_folder,
)
from critlab.session.sweep import MANIFEST, is_manifest, is_sweep, read_sweep
from critlab.session.sweep_file import holder_of, read_sweep_file


@dataclass(frozen=True)
class Listing:
    """A session or a sweep at a glance."""

    path: Path
    state: State
    session: Session  # with only its first and last snapshots; of a sweep, a note on its runs
    progress: Progress
    modified: float
    example: bool
    is_sweep: bool

    @property
    def name(self) -> str:
        return _name(self.path)

    @property
    def live(self) -> bool:
        return self.state in LIVE_STATES

    @property
    def status(self) -> str:
        """The word that lists show. A sweep at rest has as many states as runs."""
        return "sweep" if self.state == "finished" and self.is_sweep else self.state

    @property
    def accuracy(self) -> float | None:
        return self.session.snapshots[-1].accuracy if self.session.snapshots else None

    @property
    def r2(self) -> float | None:
        snapshots = self.session.snapshots
        return r_squared(self.session, snapshots[-1]) if snapshots else None

    @property
    def score(self) -> str:
        """The accuracy, or a regression's R², for a column that holds both."""
        return percent(self.accuracy) if self.r2 is None else f"R² {number(self.r2, 2)}"


def _name(path: Path) -> str:
    return path.name.removesuffix(".json")


def examples() -> list[Path]:
    return [session_path(path) for path in example_sessions()]


def list_sessions() -> list[Listing]:
    """Live runs first, then the newest, then the examples."""
    shipped = examples()
    entries = [_entry(path, path in shipped) for path in _known()]
    return sorted(entries, key=lambda e: (not e.live, e.example, 0 if e.example else -e.modified))


def _entry(path: Path, example: bool) -> Listing:
    modified = 0.0
    for suffix in ("", JOURNAL, LIVE):
        with suppress(OSError):
            modified = max(modified, beside(path, suffix).stat().st_mtime)
    many = has_many_runs(path)
    try:
        glance = _glance_at_sweep(path) if many else _glance_at_run(path)
    except (InputError, OSError) as error:
        unread = Session(status="failed", message=str(error), notes=[str(error)])
        glance = "unreadable", unread, Progress()
    return Listing(path, *glance, modified, example, many)


def _glance_at_run(path: Path) -> tuple[State, Session, Progress]:
    feed = Feed(path, skim=True)
    return feed.state, feed.session, feed.progress


def _glance_at_sweep(path: Path) -> tuple[State, Session, Progress]:
    if path.is_dir():
        sweep, live = read_sweep(path), read_live(path / MANIFEST)
    else:
        sweep, live = read_sweep_file(path).sweep, None
    axes = ", ".join(axis.name for axis in sweep.axes) or "seeds"
    about = Session(notes=[f"{counted(sweep.run_count, 'run')} over {axes}"])
    if live and live.alive:
        progress = live.progress or Progress()
        return "paused" if progress.state == "paused" else "running", about, progress
    return "finished", about, Progress()


def _known() -> list[Path]:
    folder = sessions_folder()
    sweeps = (f.parent if is_sweep(f.parent) else f for f in folder.glob(f"*/{MANIFEST}"))
    nearby = map(session_path, sorted([*folder.glob("*.json"), *sweeps]))
    return list(dict.fromkeys([*indexed_runs(), *nearby, *examples()]))


def find_session(name: str, say: Callable[[str], None] | None = None) -> Path:
    """The session or sweep meant by a path, or by a name as `critlab list` shows it.

    A word with a slash or a file's ending is only ever a path. `say` hears what a name stood for.
    """
    is_path = os.sep in name or name.endswith((".json", *COMPANIONS))
    for suffix in COMPANIONS:
        name = name.removesuffix(suffix)
    path = session_path(name)
    if name and (is_sweep(path) or holder_of(path) or sessions_level(path) is not None):
        return path  # before NAME.json, which may be an older export of it
    for file in (path, session_path(f"{name}.json")):
        if is_session(file):
            return file.parent if is_manifest(file) else file
    known, stem = _known(), _name(Path(name))
    named = [path for path in known if _name(path) == stem]
    named = named or [path for path in known if _name(path) == f"example-{stem}"]
    if named and not is_path:
        found = _only(named, f"Several sessions are named {name}")
        if say:
            say(f"{name} stands for {found}")
        return found
    if name and path.is_dir():
        raise InputError(f"The folder {name} holds no sessions. `critlab list` shows them all.")
    hint = f" Did you mean {named[0]}?" if named else did_you_mean(stem, map(_name, known))
    raise InputError(f"There is no session {name!r}.{hint or ' `critlab list` shows them all.'}")


def find_sessions(names: Sequence[str], say: Callable[[str], None] | None = None) -> list[Path]:
    """One session or sweep, or sessions to compare. The pattern SWEEP/*.json means its runs."""
    paths = [find_session(name, say) for name in names]
    folders = {path.parent for path in paths}
    paths = [path for path in paths if path not in folders]
    if sweep := next((path for path in paths if paths[1:] and has_many_runs(path)), None):
        runs = f" To compare its runs, name them: {sweep}/*.json" if sweep.is_dir() else ""
        raise InputError(f"{sweep} is a sweep, which is shown and exported alone.{runs}")
    return paths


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
