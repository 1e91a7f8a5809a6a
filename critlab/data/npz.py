"""NumPy archives of x_train, y_train and optionally x_test, y_test, by these or other names."""

import lzma
import tokenize
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.data.files import cut_off, open_data
from critlab.data.folders import PARTS
from critlab.data.memory import require_memory
from critlab.data.source import Source, choose_parts, has_channels_first, make_samples, scale_alike
from critlab.errors import InputError

Members = dict[str, zipfile.ZipInfo]

_INPUTS = ("x", "images", "data", "features", "inputs")
_LABELS = ("y", "labels", "label", "targets", "target")
_KEY_FORMS = ("{0}_{1}", "{1}_{0}", "{0}{1}", "{1}{0}")
# What zipfile and NumPy's header parser raise on damaged bytes.
_DAMAGE = (
    *(ValueError, TypeError, SyntaxError, OverflowError, MemoryError, RuntimeError),
    *(tokenize.TokenError, lzma.LZMAError),
)


def read_npz(path: Path, regression: bool) -> Source:
    keys: list[tuple[str, str]] = []
    notes: list[str] = []

    def choose(members: Members) -> Members:
        found = _find_parts(members, path)
        parts, choices = choose_parts({part: x for part, (x, _) in found.items()})
        keys.extend(found[part] for part in parts)
        notes.extend(choices)
        return {key: members[key] for pair in keys for key in pair}

    arrays = read_arrays(path, choose)
    parts = (
        make_samples(arrays[x], arrays[y], f"{path}: {x}", f"{path}: {y}", regression)
        for x, y in keys
    )
    if has_channels_first(x := arrays[keys[0][0]]):
        notes.append(f"{keys[0][0]} has shape {x.shape}, and is read as (N, C, H, W).")
    return Source(str(path), scale_alike(tuple(parts)), notes=tuple(notes))


def read_arrays(
    path: Path, choose: Callable[[Members], Members] = lambda members: members
) -> dict[str, NDArray[Any]]:
    """The arrays of any .npz, or those that `choose` picks. Nothing is unpickled."""
    try:
        with open_data(path) as stream, zipfile.ZipFile(stream) as archive:
            members = choose(_members(archive))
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


def _find_parts(members: Members, path: Path) -> dict[str, tuple[str, str]]:
    """For each part, the keys of its inputs and labels: x_train, train_images, X and the like."""
    if not members:
        raise InputError(
            f"{path} is a zip archive or a workbook with no NumPy arrays. "
            "Unzip it, or save the sheet as CSV."
        )

    def find(words: tuple[str, ...], part: str) -> str | None:
        names = [name for name in PARTS if PARTS[name] == part]
        keys = [form.format(w, name) for w in words for name in names for form in _KEY_FORMS]
        return next(
            filter(members.__contains__, keys + list(words if part == "train" else ())), None
        )

    found = {}
    for part in ("train", "test", "validation"):
        x, y = find(_INPUTS, part), find(_LABELS, part)
        if x and y:
            found[part] = x, y
        elif part == "train" or (part == "test" and (x or y)):
            raise InputError(
                f"{path} has no {'y' if x else 'x'}_{part}, only "
                f"{', '.join(map(repr, list(members)[:6]))}. "
                "Save x_train, y_train and optionally x_test, y_test."
            )
    return found
