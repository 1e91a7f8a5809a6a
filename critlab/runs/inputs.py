"""A run's input files. With its options, their checksums say which run it is."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from critlab.config import input_files
from critlab.data import fingerprint
from critlab.errors import InputError
from critlab.session.inputs import describe_input, remember_input
from critlab.session.records import Input


def describe_inputs(options: dict[str, Any], folder: Path) -> dict[str, Input]:
    """With no checksums yet: reading a large file is the worker's job."""
    return {name: describe_input(file, folder) for name, file in input_files(options).items()}


def checked_inputs(inputs: dict[str, Input], options: dict[str, Any]) -> dict[str, Input]:
    """With the checksums that the files have now. One that was known must be the same."""
    checked = {}
    for name, stored in inputs.items():
        file = options[name]
        if not stored.checksum and not _is_there(file):
            continue  # its reader says so, and what to give instead
        checksum = checksum_of(file)
        if stored.checksum not in ("", checksum):
            raise changed_input(name, file)
        checked[name] = replace(stored, checksum=checksum)
    return checked


def checksum_of(file: str) -> str:
    if not _is_there(file):
        raise InputError(f"There is no file or folder at {file}: put it there.")
    checksum = fingerprint(Path(file))
    remember_input(file, checksum)
    return checksum


def has_changed(file: str, stored: Input) -> bool:
    """False for a file that is missing."""
    return _is_there(file) and fingerprint(file) != stored.checksum


def _is_there(file: str) -> bool:
    """A pipe or a device is not: reading it for a checksum might never end."""
    return os.path.isfile(file) or os.path.isdir(file)  # noqa: PTH112, PTH113 (Path's own raise)


def changed_input(name: str, file: str) -> InputError:
    return InputError(
        f"The --{name} at {file} is not what this run began with: restore it, or start a new run."
    )
