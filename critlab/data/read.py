"""Choosing the reader for a path, by what it holds."""

from pathlib import Path

from critlab.config.option import did_you_mean
from critlab.config.schema import NAMED_DATA
from critlab.data import cifar
from critlab.data.files import cut_off, open_data
from critlab.data.idx import find_idx_files, read_idx_folder
from critlab.data.npz import read_npz
from critlab.data.source import Source
from critlab.data.table import read_table
from critlab.errors import InputError

_FORMATS = "an IDX folder, an .npz of x_train and y_train, or a CSV"
_REFUSED = {
    (b"\x93NUMPY",): "is a single NumPy array",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "is a pickle, which could run code",
}


def read_path(path: Path) -> Source:
    try:
        is_folder, is_file = path.is_dir(), path.is_file()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if is_file:
        return _read_file(path)
    if not is_folder:
        hint = did_you_mean(path.name.lower(), NAMED_DATA)
        hint = hint or f" Give {', '.join(NAMED_DATA)}, {_FORMATS}."
        raise InputError(f"No data file or folder at {path}.{hint}")
    if source := read_folder(path):
        return source
    files = sorted(file.name for pattern in ("*.npz", "*.[ct]sv") for file in path.glob(pattern))
    hint = f" To use {files[-1]}, give that file." if files else ""
    raise InputError(f"{path} has no IDX files such as train-images-idx3-ubyte.gz.{hint}")


def read_folder(folder: Path) -> Source | None:
    """The folder's IDX files or CIFAR-10 batches, if it has any."""
    if files := find_idx_files(folder):
        return read_idx_folder(folder, files)
    if batches := cifar.find_batches(folder):
        return cifar.read_batches(batches)
    return None


def _read_file(path: Path) -> Source:
    with open_data(path) as stream:
        head = stream.read(512)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return read_npz(path)
    if head[257:262] == b"ustar":
        return cifar.read_archive(path)
    for openings, what in _REFUSED.items():
        if head.startswith(openings):
            raise InputError(f"{path} {what}. Give {_FORMATS}.")
    if path.suffix.lower() == ".npz":
        raise cut_off(path)
    if head.startswith(b"\0\0"):
        raise InputError(f"{path} looks like one IDX file. Give the folder with images and labels.")
    if b"\0" in head:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or give {_FORMATS}.")
    return read_table(path)
