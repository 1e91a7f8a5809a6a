"""The append-only log of a run: the session's head on one line, then one snapshot a line.

A line counts once its newline is there, so a journal cut at any byte is still a journal. What
changes between snapshots is small and bounded, and is in a second file that is replaced whole.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from critlab.errors import InputError
from critlab.session.checks import check_recent, check_snapshot
from critlab.session.codec import DAMAGE, decode_session
from critlab.session.records import Session, Snapshot
from critlab.session.sharing import shared_alerts, shared_head, shared_snapshots
from critlab.session.storage import JOURNAL, RECENT, beside, outer_lines, replacing

_SYNC_SECONDS = 1.0
_DAMAGE_NOTE = "Part of the journal was damaged: the snapshots there are missing."
_RECENT_FIELDS = ("traces", "alerts", "light_reading", "before_nan")
_decode_snapshot = msgspec.json.Decoder(Snapshot).decode


def _line(record: object) -> bytes:
    return msgspec.json.encode(record) + b"\n"


class JournalWriter:
    def __init__(self, path: Path, session: Session) -> None:
        """Start the journal of the session at `path` with all that `session` holds so far."""
        self._path, self._recent = beside(path, JOURNAL), beside(path, RECENT)
        self._descriptor = -1
        self.rewrite(session)

    def rewrite(self, session: Session) -> None:
        """The only way to change the head, which is the first line."""
        self.write_recent(session)
        with replacing(self._path) as file:
            file.write(_line(shared_head(session) | {"snapshots": []}))
            file.writelines(map(_line, shared_snapshots(session)))
        self.close()
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        self._unsynced_since: float | None = None

    def write_recent(self, session: Session, durable: bool = False) -> None:
        recent = {name: getattr(session, name) for name in _RECENT_FIELDS}
        with replacing(self._recent, durable) as file:
            file.write(_line(recent | {"alerts": shared_alerts(session)}))

    def append(self, snapshot: Snapshot) -> None:
        unwritten = _line(snapshot)
        while unwritten:
            unwritten = unwritten[os.write(self._descriptor, unwritten) :]
        self._unsynced_since = self._unsynced_since or time.monotonic()

    def sync(self, now: bool = False) -> None:
        """Make what is written outlast a power cut: at once, or when it has waited a second."""
        since = self._unsynced_since
        if since and (now or time.monotonic() - since > _SYNC_SECONDS):
            os.fsync(self._descriptor)
            self._unsynced_since = None

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1


class JournalReader:
    """Follows a journal from its start, and starts over when a resumed run replaces it."""

    def __init__(self, path: Path, skim: bool = False) -> None:
        self._path, self._recent = beside(path, JOURNAL), beside(path, RECENT)
        self._skim = skim
        self._recent_text = b""
        self._identity: tuple[int, bytes] | None = None
        self._offset = 0
        self.session: Session | None = None
        self.behind = False

    def read(self, limit: int) -> bool:
        """Take in about `limit` more bytes. False if there is no journal with a whole head."""
        try:
            file = self._path.open("rb")
        except FileNotFoundError:
            return False
        with file:
            head = file.readline()
            if not head.endswith(b"\n"):
                return False
            identity = (os.fstat(file.fileno()).st_ino, head)
            if self.session is None or identity != self._identity:
                self.session = decode_session(head, self._path)
                if not self.session.layers:
                    raise InputError(f"{self._path} is damaged: it names no layers. Delete it.")
                self._identity, self._offset, self._recent_text = identity, len(head), b""
            file.seek(self._offset)
            lines = outer_lines(file, 2) if self._skim else file.readlines(limit)
            self.behind = bool(lines) and lines[-1].endswith(b"\n") and bool(file.read(1))
        for line in lines:
            if line.endswith(b"\n"):
                self._offset += len(line)
                _take_line(self.session, line)
        self._read_recent(self.session)
        return True

    def _read_recent(self, session: Session) -> None:
        """If that file is lost or damaged, the head's older state stands."""
        with suppress(FileNotFoundError, *DAMAGE):
            if (text := self._recent.read_bytes()) != self._recent_text:
                self._recent_text, recent = text, msgspec.json.decode(text, type=Session)
                recent.layers = session.layers
                check_recent(recent)
                for name in _RECENT_FIELDS:
                    setattr(session, name, getattr(recent, name))


def remove_journal(path: Path) -> None:
    for suffix in (JOURNAL, RECENT):
        beside(path, suffix).unlink(missing_ok=True)


def _take_line(session: Session, line: bytes) -> None:
    """Add a journal line's snapshot to `session`. A damaged line costs only itself."""
    try:
        snapshot = _decode_snapshot(line)
        previous = session.snapshots[-1] if session.snapshots else None
        check_snapshot(snapshot, len(session.layers), previous)
        session.snapshots.append(snapshot)
    except DAMAGE:
        if _DAMAGE_NOTE not in session.notes:
            session.notes.append(_DAMAGE_NOTE)
