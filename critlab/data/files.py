"""Opening users' data files, with errors that name the file and the cause."""

import gzip
import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from critlab.config.schema import NAMED_DATA
from critlab.errors import InputError

_IMPOSTORS = {
    (b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<!--"): (
        "is a web page (HTML), not data. Download the raw file, not the page about it."
    ),
    (b"version https://git-lfs",): "is a Git LFS pointer, not data. Run `git lfs pull`.",
}


def fingerprint(data: str | Path) -> str:
    """A checksum of the bytes of the file or folder that --data names, wherever it lies.

    Nothing is parsed. A named set never changes, so its name serves.
    """
    if data in NAMED_DATA:
        return str(data)
    root, digest = Path(data), hashlib.sha256()
    try:
        for path in _visible_files(root) if root.is_dir() else [root]:
            with path.open("rb") as stream:
                digest.update(os.fsencode(path.relative_to(root)))
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    except OSError as error:
        raise _unreadable(root, error) from None
    return digest.hexdigest()[:16]


def _visible_files(folder: Path) -> list[Path]:
    paths = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in paths if "/." not in f"/{path.relative_to(folder)}")


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror or error}.")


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
        raise _unreadable(path, error) from None


def _peek(stream: io.BufferedIOBase) -> bytes:
    head = stream.read(256)
    stream.seek(0)
    return head
