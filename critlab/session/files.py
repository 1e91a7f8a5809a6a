"""Opening and saving session files."""

from pathlib import Path

from critlab.session.codec import encode_session, read_session
from critlab.session.feed import Feed
from critlab.session.journal import JournalReader
from critlab.session.records import Session
from critlab.session.storage import StrPath, replacing


def load(path: StrPath) -> Session:
    """The session at `path`, with every complete snapshot even if its run is live or was killed.

    A killed run's status is "failed".
    """
    feed = Feed(path)
    feed.catch_up()
    return feed.session


def stored_session(path: Path) -> Session | None:
    """What is on disk, for the writer that holds the lock and is about to continue it."""
    journal = JournalReader(path)
    if journal.read(limit=-1):
        return journal.session
    return read_session(path) if path.exists() else None


def save(session: Session, path: StrPath) -> None:
    """Write `session` so that a reader, or a crash, meets either the old file or the new one."""
    with replacing(Path(path)) as file:
        file.writelines(encode_session(session))
