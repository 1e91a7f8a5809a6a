"""Opening and saving session files."""

from pathlib import Path

from critlab.session.codec import encode_session, read_session
from critlab.session.journal import JournalReader
from critlab.session.records import Session
from critlab.session.storage import StrPath, replacing


def stored_session(path: Path) -> Session | None:
    """What is on disk, for the writer that holds the lock and is about to continue it."""
    journal = JournalReader(path)
    if journal.read(limit=-1):
        return journal.session
    return read_session(path) if path.exists() else None


def save(session: Session, path: StrPath, durable: bool = True) -> None:
    """Write `session` so that a reader, or a crash, meets either the old file or the new one."""
    with replacing(Path(path), durable) as file:
        file.writelines(encode_session(session))
