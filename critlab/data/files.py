"""Opening users' data files, with errors that name the file and the cause."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from critlab.errors import InputError

_IMPOSTORS = {
    (b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<!--"): (
        "is a web page (HTML), not data. Download the raw file, not the page about it."
    ),
    (b"version https://git-lfs",): "is a Git LFS pointer, not data. Run `git lfs pull`.",
}


def cut_off(path: Path) -> InputError:
    return InputError(f"{path} is cut off or damaged. Download or save it again.")


@contextmanager
def open_data(path: Path) -> Iterator[io.BufferedIOBase]:
    """The file's bytes, unzipped if it is gzipped: browsers unzip and keep the name."""
    try:
        with ExitStack() as stack:
            stream: io.BufferedIOBase = stack.enter_context(path.open("rb"))
            if _peek(stream).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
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
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def _peek(stream: io.BufferedIOBase) -> bytes:
    head = stream.read(256)
    stream.seek(0)
    return head
