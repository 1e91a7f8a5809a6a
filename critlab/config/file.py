"""The options in a `--config` file: TOML, or a session to run again."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from critlab.config.resolve import parse_options
from critlab.config.schema import NAMED_DATA, OPTIONS
from critlab.errors import InputError

_GROUPS = {option.group.lower() for option in OPTIONS.values()}
_LARGEST_BYTES = 1 << 20


class _Recorded(Protocol):
    config: dict[str, Any]

    @property
    def origin(self) -> str: ...


def session_options(session: _Recorded, source: Path) -> dict[str, Any]:
    """What made a session, without where it ran and where it was written."""
    if session.origin != "built_in":
        raise InputError(f"{source} was not trained by critlab, so critlab cannot run it again.")
    place = {name for name, option in OPTIONS.items() if option.group == "Place"}
    return _parsed({k: v for k, v in session.config.items() if k not in place}, source)


def toml_options(path: Path) -> dict[str, Any]:
    """Keys may stand at the top or in their group's table. Paths are relative to the file."""
    options: dict[str, object] = {}
    for key, value in _read(path).items():
        grouped = isinstance(value, dict) and key.lower() in _GROUPS
        for name, setting in value.items() if grouped else [(key, value)]:
            if name in options:
                raise InputError(f"{path}: Option {name!r} is given twice: keep one.")
            options[name] = _anchored(name, setting, path.parent)
    return _parsed(options, path)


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
    if name not in ("data", "weights", "out") or not isinstance(value, str) or not value:
        return value
    is_named = name == "data" and value.lower() in NAMED_DATA
    return value if is_named or value.startswith("~") else str(folder.absolute() / value)


def _parsed(options: Mapping[str, object], source: Path) -> dict[str, Any]:
    try:
        return parse_options(options)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
