"""NumPy archives of x_train, y_train and optionally x_test, y_test."""

import lzma
import tokenize
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.data.files import cut_off, open_data
from critlab.data.memory import require_memory
from critlab.data.source import Samples, Source, make_samples
from critlab.errors import InputError

Members = dict[str, zipfile.ZipInfo]

# What zipfile and NumPy's header parser raise on damaged bytes.
_DAMAGE = (
    *(ValueError, TypeError, SyntaxError, OverflowError, MemoryError, RuntimeError),
    *(tokenize.TokenError, lzma.LZMAError),
)


def read_npz(path: Path) -> Source:
    arrays = read_arrays(path, _data_members)

    def samples(part: str) -> Samples:
        x, y = f"x_{part}", f"y_{part}"
        return make_samples(arrays[x], arrays[y], f"{path}: {x}", f"{path}: {y}")

    parts = ("train", "test") if "x_test" in arrays else ("train",)
    return Source(str(path), tuple(map(samples, parts)))


def read_arrays(
    path: Path, choose: Callable[[Members, Path], Members] = lambda members, _: members
) -> dict[str, NDArray[Any]]:
    """The arrays of any .npz, or those that `choose` picks. Nothing is unpickled."""
    try:
        with open_data(path) as stream, zipfile.ZipFile(stream) as archive:
            members = choose(_members(archive), path)
            size = sum(member.file_size for member in members.values())
            require_memory(size, str(path), "Save a part of it.")
            arrays = {}
            for key, member in members.items():
                with archive.open(member) as content:
                    if b"'|O'" in content.read(128):
                        raise InputError(
                            f"{path}: {key} holds Python objects, which critlab never unpickles. "
                            f"Save {key}.astype(str) or {key}.astype('float32')."
                        )
                    content.seek(0)
                    arrays[key] = np.lib.format.read_array(content, allow_pickle=False)
                    # Only at its end does zipfile compare a member with its checksum.
                    if content.read(1):
                        raise cut_off(path)
            return arrays
    except InputError:
        raise
    except _DAMAGE:
        raise cut_off(path) from None


def _members(archive: zipfile.ZipFile) -> Members:
    return {
        member.filename.lower().removesuffix(".npy"): member
        for member in archive.infolist()
        if member.filename.endswith(".npy")
    }


def _data_members(members: Members, path: Path) -> Members:
    if not members:
        raise InputError(
            f"{path} is a zip archive or a workbook with no NumPy arrays. "
            "Unzip it, or save the sheet as CSV."
        )
    keys = ["x_train", "y_train"]
    if members.keys() & {"x_test", "y_test"}:
        keys += ["x_test", "y_test"]
    for key in keys:
        if key not in members:
            raise InputError(
                f"{path} has no {key}, only {', '.join(map(repr, list(members)[:6]))}. "
                "Save x_train, y_train and optionally x_test, y_test."
            )
    return {key: members[key] for key in keys}
