"""One option of a run: its flag, its help and the values it takes."""

import difflib
import numbers
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from critlab.config import keywords
from critlab.errors import InputError

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Need:
    """What the other options must be for one to have an effect."""

    is_met: Callable[[Any], bool]  # by a Config
    otherwise: str  # completes "--flag has no effect ..."
    # An option that is stored for `resume` to use can still make no difference between runs.
    only_if_swept: bool = False


@dataclass(frozen=True)
class Option:
    name: str
    kind: type
    default: Any
    group: str
    help: str
    metavar: str = ""
    choices: tuple[str, ...] = ()
    limits: tuple[float, float] = (0, 0)
    pattern: str = ""
    repeatable: bool = False  # its value is a list, which may also be given in pieces
    needs: Need | None = None

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def parse(self, value: object) -> Any:
        """`value`, typed by a user or read from a file, as this option's type."""
        if self.metavar == "KEY=VALUE":
            return keywords.spell(keywords.parse(value))
        if self.default is None and (value is None or (self.repeatable and value in ([], ()))):
            return None
        parsed = self._convert(value)
        if parsed is None:
            hint = did_you_mean(str(value), self.choices)
            raise InputError(f"{self.flag} must be {self.accepts}, not {value!r}.{hint}")
        return parsed

    @property
    def accepts(self) -> str:
        """The valid values, in words."""
        if self.kind is bool:
            return "true or false"
        if self.choices:
            return "one of " + ", ".join(self.choices)
        if self.metavar.startswith("COLUMN"):
            return "names or numbers of columns" if self.repeatable else "a column's name or number"
        if self.metavar == "KEY=VALUE":
            return "keywords such as depth=8, with spaces between"
        if self.kind is str:
            return self.metavar.replace("|", " or ") if self.pattern else "a name or a path"
        low, high = self.limits
        if self.kind is int:
            return f"a whole number from {low:,} to {high:,}"
        return f"a number from {low:g} to {high:g}"

    def _convert(self, value: object) -> object | None:
        if self.kind is bool:
            return _TRUTH.get(str(value).strip().lower())
        if self.metavar.startswith("COLUMN"):
            return self._columns(value)
        if self.kind is str:
            return self._text(os.fspath(value)) if isinstance(value, str | os.PathLike) else None
        if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
            return None
        try:
            number = float(value)
        except (ValueError, OverflowError):
            return None
        in_range = self.limits[0] <= number <= self.limits[1]
        return self.kind(number) if in_range and self.kind(number) == number else None

    def _columns(self, value: object) -> str | None:
        pieces = value if self.repeatable and isinstance(value, list | tuple) else [value]
        if any(isinstance(p, bool) or not isinstance(p, str | numbers.Integral) for p in pieces):
            return None
        text = ",".join(map(str, pieces))
        words = text.split(",") if self.repeatable else [text]
        return self._text(",".join(dict.fromkeys(filter(None, map(str.strip, words)))))

    def _text(self, text: str) -> str | None:
        word = text.strip().lower().replace("-", "_")
        if self.choices:
            return word if word in self.choices else None
        if self.pattern:
            return word if re.fullmatch(self.pattern, word) else None
        return text if text and "\0" not in text else None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no known word is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""
