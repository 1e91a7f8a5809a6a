"""Opening users' data files, with errors that name the file and the cause."""

import gzip
import io
import itertools
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from critlab.data.memory import require_memory
from critlab.errors import InputError

_IMPOSTORS = {
    (b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<!--"): (
        "is a web page (HTML), not data. Download the raw file, not the page about it."
    ),
    (b"version https://git-lfs",): "is a Git LFS pointer, not data. Run `git lfs pull`.",
}
_LONGEST_LINE = 8 << 20
_UNZIPPED_BETWEEN_CHECKS = 16 << 20
_USUAL_RATIO = 50  # real data rarely packs tighter, and gzip's limit is about 1,000


def cut_off(path: Path) -> InputError:
    return InputError(f"{path} is cut off or damaged. Download or save it again.")


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror or error}.")


@contextmanager
def open_data(path: Path) -> Iterator[io.BufferedIOBase]:
    """The file's bytes, unzipped if it is gzipped: browsers unzip and keep the name."""
    try:
        with ExitStack() as stack:
            stream: io.BufferedIOBase = stack.enter_context(path.open("rb"))
            if _peek(stream).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(_BoundedGzip(path, stream))
            head = _peek(stream)
            if not head:
                raise InputError(f"{path} is empty. Download or save it again.")
            start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
            for openings, complaint in _IMPOSTORS.items():
                if start.startswith(openings):
                    raise InputError(f"{path} {complaint}")
            yield stream
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error):
        raise cut_off(path) from None
    except OSError as error:
        raise unreadable(path, error) from None


@contextmanager
def open_text(path: Path, skipped_lines: int = 0) -> Iterator[TextIO]:
    with open_data(path) as stream:
        # Escaping, unlike replacing, keeps labels in another encoding apart from each other.
        text = io.TextIOWrapper(stream, "utf-8-sig", "backslashreplace")  # type: ignore[type-var]
        for _ in itertools.islice(text, skipped_lines):
            pass
        yield text


def first_lines(path: Path) -> list[str]:
    """The first 64 kB of a text file in whole lines, and at least 30 of those."""
    lines: list[str] = []
    size = 0
    with open_text(path) as text:
        while (size < 1 << 16 or len(lines) < 30) and (line := text.readline(_LONGEST_LINE)):
            if len(line) == _LONGEST_LINE:
                raise InputError(f"{path} has a line of over 8 MB. Give one sample a row.")
            lines.append(line)
            size += len(line)
    if not any(map(str.strip, lines)):
        raise InputError(f"{path} is empty. Save it again with its rows.")
    return lines


def _peek(stream: io.BufferedIOBase) -> bytes:
    head = stream.read(256)
    stream.seek(0)
    return head


class _BoundedGzip(gzip.GzipFile):
    """Stops as soon as the rate of unpacking shows that the whole would not fit in memory."""

    def __init__(self, path: Path, packed: io.BufferedIOBase) -> None:
        super().__init__(fileobj=packed)
        self._path, self._packed = path, packed
        self._checked = 0, 0  # positions: unpacked, packed

    def read(self, size: int | None = -1) -> bytes:
        self._check()
        return super().read(size)

    def read1(self, size: int = -1) -> bytes:
        self._check()
        return super().read1(size)

    def _check(self) -> None:
        unpacked = self.seek(0, io.SEEK_CUR)
        if unpacked < self._checked[0] + _UNZIPPED_BETWEEN_CHECKS:
            return
        packed = self._packed.tell()
        # gzip reads ahead, so the packed position may not have moved.
        ratio = min(1_000, (unpacked - self._checked[0]) // max(1, packed - self._checked[1]))
        self._checked = unpacked, packed
        if ratio > _USUAL_RATIO:
            whole = unpacked + ratio * (self._path.stat().st_size - packed)
            # Each byte of such a table takes about eight while it is read.
            what = f"{self._path}, which unpacks to about {whole / 1e9:,.1f} GB,"
            require_memory(8 * whole, what, "If it is not damaged, save a part of it.")
