"""A session as JSON text: its head on the first line, then one snapshot a line."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from critlab.errors import InputError
from critlab.session.checks import Inconsistent, check_session
from critlab.session.inputs import locate_input
from critlab.session.kinds import is_sweep_text
from critlab.session.migrations import migrate
from critlab.session.original import read_original
from critlab.session.records import FORMAT, Session
from critlab.session.sharing import shared_head, shared_snapshots
from critlab.session.storage import outer_lines

DAMAGE = (msgspec.DecodeError, Inconsistent, UnicodeDecodeError, RecursionError)
_SNAPSHOTS = b',"snapshots":['


class _Outline(msgspec.Struct):
    """Read first and quickly: in another format, the other fields may mean something else."""

    format: int | None = None
    snapshots: msgspec.Raw = msgspec.Raw()


def encode_session(session: Session) -> Iterator[bytes]:
    """The document in pieces, so that a long run is never in memory twice."""
    head = shared_head(session)
    verdict = head.pop("verdict")
    yield msgspec.json.encode(head)[:-1] + _SNAPSHOTS
    for index, snapshot in enumerate(shared_snapshots(session)):
        yield (b",\n" if index else b"\n") + msgspec.json.encode(snapshot)
    yield b'\n],"verdict":' + msgspec.json.encode(verdict) + b"}\n"


def decode_session(text: bytes, source: Path) -> Session:
    text = text.removeprefix(codecs.BOM_UTF8)
    if is_sweep_text(text):
        raise InputError(f"{source} is a sweep: name one of its runs, as in {source}/RUN.json.")
    try:
        return _decode(text, source)
    except DAMAGE as damage:
        cause = str(damage) if text.strip() else "it is empty"
    try:
        if original := read_original(text):
            return original
    except (ValueError, msgspec.ValidationError) as damage:
        cause = str(damage)
    raise InputError(
        f"{source} is damaged or is not a critlab session: {cause}. "
        "Copy it again from where the run was made, or name another file."
    )


def read_session(path: Path) -> Session:
    return decode_session(path.read_bytes(), path)


def skim_session(path: Path) -> Session:
    """The session with only its first two snapshots and its last, as quick for a long run."""
    with path.open("rb") as file:
        head = file.readline()
        if head.endswith(_SNAPSHOTS + b"\n"):
            with suppress(InputError):
                return decode_session(head + b"".join(outer_lines(file, 2)), path)
    return read_session(path)


def _decode(text: bytes, source: Path) -> Session:
    outline = msgspec.json.decode(text, type=_Outline)
    if outline.format is not None and outline.format > FORMAT:
        raise InputError(
            f"{source} is in session format {outline.format}, newer than the format {FORMAT} "
            "that this critlab reads. Upgrade critlab to open it."
        )
    if outline.format not in range(1, FORMAT + 1) or not outline.snapshots:
        raise Inconsistent('it needs "format" and "snapshots"')
    session = msgspec.json.decode(text, type=Session)
    for name, stored in session.inputs.items():
        session.config[name] = locate_input(stored, source.absolute().parent)
    migrate(session, source.absolute().parent)
    check_session(session)
    return session
