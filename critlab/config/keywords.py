"""The keywords that `--set` passes to a user's function, and the one way to spell them."""

import ast
import contextlib
import shlex
from collections.abc import Mapping
from typing import Any

from critlab.errors import InputError

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_LONGEST = 10_000


def parse(given: object) -> dict[str, Any]:
    """From a dict, from a list of KEY=VALUE, or from those in one text as a shell splits it."""
    if given is None or isinstance(given, Mapping):
        pairs = list((given or {}).items())
    else:
        pairs = [_pair(word) for word in _words(given)]
    for key, value in pairs:
        if not isinstance(key, str) or not key.isidentifier():
            raise InputError(f"--set needs the name of a keyword before its =, not {key!r}.")
        spell_value(value)
    return {key: _plain(value) for key, value in pairs}


def spell(keywords: Mapping[str, Any]) -> str | None:
    return shlex.join(words(keywords)) or None


def words(keywords: Mapping[str, Any]) -> list[str]:
    return [f"{key}={spell_value(keywords[key])}" for key in sorted(keywords)]


def parse_value(text: str) -> Any:
    """A Python literal, or else the text itself."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(text[:_LONGEST])
    return text


def spell_value(value: Any) -> str:
    value = _plain(value)
    for text in (str(value), repr(value)):
        again = parse_value(text)
        if type(again) is type(value) and again == value and len(text) <= _LONGEST:
            return text
    raise InputError(
        f"A keyword is stored with the run, so it must be a number, a text, or a list of those,"
        f" not {type(value).__name__}. Pass a name, and look it up in your function."
    )


def _plain(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value


def _words(given: object) -> list[object]:
    if isinstance(given, list | tuple):
        return list(given)
    try:
        return list(shlex.split(str(given)))
    except ValueError:
        raise InputError(f"--set has a quote that is not closed: {given}") from None


def _pair(word: object) -> tuple[str, Any]:
    key, equals, text = str(word).partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as depth=8, not {word!r}.")
    return key.strip().replace("-", "_"), parse_value(text.strip())
