"""Choosing the reader for a path, by what it holds."""

from pathlib import Path

from critlab.config.option import did_you_mean
from critlab.config.schema import NAMED_DATA, Config
from critlab.data import cifar
from critlab.data.files import cut_off, open_data, unreadable
from critlab.data.folders import find_batches, find_idx_files, find_images
from critlab.data.idx import read_idx_folder
from critlab.data.images import read_images
from critlab.data.npz import read_npz
from critlab.data.prepare import refuse_table_options
from critlab.data.source import Source
from critlab.data.table import read_table
from critlab.errors import InputError

_FORMATS = "a CSV, an .npz of x_train and y_train, or a folder of images or IDX files"
_REFUSED = {
    (b"\x93NUMPY",): "is a single NumPy array",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "is a pickle, which could run code",
}


def read_path(path: Path, config: Config) -> Source:
    try:
        is_folder, is_file = path.is_dir(), path.is_file()
    except OSError as error:
        raise unreadable(path, error) from None
    if is_file:
        return _read_file(path, config)
    if not is_folder:
        hint = did_you_mean(path.name.lower(), NAMED_DATA)
        hint = hint or f" Give {', '.join(NAMED_DATA)}, {_FORMATS}."
        raise InputError(f"No data file or folder at {path}.{hint}")
    refuse_table_options(config)
    if source := read_folder(path):
        return source
    if images := find_images(path):
        return read_images(path, images, config.grid)
    files = sorted(file.name for pattern in ("*.npz", "*.[ct]sv") for file in path.glob(pattern))
    hint = f" To use {files[-1]}, give that file." if files else ""
    raise InputError(
        f"{path} has no IDX files such as train-images-idx3-ubyte.gz, and no folder of images "
        f"for each class.{hint}"
    )


def read_folder(folder: Path) -> Source | None:
    """The folder's IDX files or CIFAR-10 batches, if it has any."""
    if files := find_idx_files(folder):
        return read_idx_folder(folder, files)
    if batches := find_batches(folder):
        return cifar.read_batches(batches)
    return None


def _read_file(path: Path, config: Config) -> Source:
    with open_data(path) as stream:
        head = stream.read(512)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        refuse_table_options(config)
        return read_npz(path, config.is_regression)
    if head[257:262] == b"ustar":
        refuse_table_options(config)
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
    return read_table(path, config.label, config.drop, config.is_regression)
