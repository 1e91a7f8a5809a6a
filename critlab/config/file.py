"""The options in a TOML file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from critlab.config import model_name
from critlab.config.resolve import parse_options
from critlab.config.schema import FILE_OPTIONS, NAMED_DATA, OPTIONS
from critlab.errors import InputError

_GROUPS = {option.group.lower() for option in OPTIONS.values()}
_LARGEST_BYTES = 1 << 20


def toml_options(path: Path) -> dict[str, Any]:
    """Keys may stand at the top or in their group's table. Paths are relative to the file."""
    options: dict[str, object] = {}
    for key, value in _read(path).items():
        grouped = isinstance(value, dict) and key.lower() in _GROUPS
        for name, setting in value.items() if grouped else [(key, value)]:
            if name in options:
                raise InputError(f"{path}: Option {name!r} is given twice: keep one.")
            options[name] = _anchored(name, setting, path.parent)
    return parse_file_options(options, path)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_BYTES + 1)
        if len(text) <= _LARGEST_BYTES:
            return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read --config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write lines such as depth = 8 or data = 'mnist'."
        ) from None
    raise InputError(f"{path} is over 1 MB: --config takes a TOML file or a session.")


def _anchored(name: str, value: object, folder: Path) -> object:
    name = name.strip().lower()
    if name not in (*FILE_OPTIONS, "out") or not isinstance(value, str) or not value:
        return value
    is_named = name == "data" and value.lower() in NAMED_DATA
    is_named |= name == "model" and model_name.is_module(model_name.split(value)[0])
    return value if is_named or value.startswith("~") else str(folder.absolute() / value)


def parse_file_options(options: Mapping[str, object], source: Path) -> dict[str, Any]:
    try:
        return parse_options(options)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
