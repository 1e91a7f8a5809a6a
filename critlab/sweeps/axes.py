"""From what a user lists, as words or as Python values, to the axes of a sweep."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from critlab.config import OPTIONS, keywords
from critlab.config.resolve import parse_options
from critlab.errors import InputError
from critlab.session.sweep import MOST_RUNS, Axis, Value

EXAMPLES = "Write depth=1,3,5, or alpha=0.5:1.5:11 for 11 even steps."
_STEPS = re.compile(r"[-+.\de]+:[-+.\de]+:.*", re.IGNORECASE)


class Listed(NamedTuple):
    """A key with its values, before it is known whose key it is."""

    key: str
    values: list[Any]
    typed: bool  # as words, so that 8 is the text "8"

    @property
    def option(self) -> str:
        return self.key.lower()


def listings(given: Iterable[str] | Mapping[str, object]) -> list[Listed]:
    """From KEY=VALUES words, or a dict whose values are lists or the text of VALUES."""
    if isinstance(given, Mapping):
        return [_listed(str(key), values) for key, values in given.items()]
    pairs = [word.partition("=") for word in given]
    if lone := [key for key, equals, _ in pairs if not equals]:
        raise InputError(f"{lone[0]!r} is not KEY=VALUES. {EXAMPLES}")
    return [_listed(key, text) for key, _, text in pairs]


def _listed(key: str, given: object) -> Listed:
    if isinstance(given, str):
        values: list[Any] = _parts(given)
    elif isinstance(given, Iterable) and not isinstance(given, Mapping):
        each = given.tolist() if hasattr(given, "tolist") else given
        values = [value for value, _ in zip(each, range(MOST_RUNS + 1), strict=False)]
    else:
        raise InputError(f"The values of {key} must be a list, not {given!r}.")
    if not values:
        raise InputError(f"{key} has no values. {EXAMPLES}")
    return Listed(key.strip().replace("-", "_"), values, isinstance(given, str))


def _parts(text: str) -> list[str]:
    """Cut at the commas, but for those within a list such as [64,32]."""
    parts = re.split(r",(?![^\[(]*[\])])", text)
    return [part.strip() for part in parts if part.strip()]


def option_axis(listed: Listed) -> Axis:
    """`depth=1,3,5`, `alpha=0.5:1.5:11` or `lr=1e-4:1e-1:4:log`. Numbers end up in order."""
    name = listed.option
    if name not in OPTIONS:
        parse_options({listed.key: None})  # raises, with the nearest name
    option = OPTIONS[name]
    if option.group == "Place":
        raise InputError(f"{name} cannot be swept: give {option.flag} once for the whole sweep.")
    if option.kind not in (int, float):
        # Paths and names are made canonical as for one run.
        return _axis(name, [parse_options({name: value})[name] for value in listed.values])
    values: list[Value] = []
    for value in listed.values:
        if not (listed.typed and ":" in value):
            values.append(option.parse(value))
            continue
        steps = _steps(name, value, *map(option.parse, value.split(":")[:2]))
        if option.kind is int and not all(isinstance(step, int) for step in steps):
            raise InputError(
                f"{name}={value} does not step by whole numbers: list them, as in 1,3,5."
            )
        values += map(option.parse, steps)
    return _axis(name, values)


def keyword_axis(listed: Listed) -> Axis:
    """Text and lists are kept as `--set` spells them."""
    values: list[Any] = []
    for value in listed.values:
        if not listed.typed:
            values.append(os.fspath(value) if isinstance(value, os.PathLike) else value)
        elif _STEPS.fullmatch(value):
            values += _steps(listed.key, value, *map(keywords.parse_value, value.split(":")[:2]))
        else:
            values.append(keywords.parse_value(value))
    spelt = [keywords.spell_value(value) for value in values]
    plain = (keywords.parse_value(text) for text in spelt)
    kept = [
        value if value is None or isinstance(value, int | float) else text
        for value, text in zip(plain, spelt, strict=True)
    ]
    return _axis(listed.key, kept, keyword=True)


def _axis(name: str, values: list[Value], keyword: bool = False) -> Axis:
    axis = Axis(name, list(dict.fromkeys(values)), keyword)
    return Axis(name, sorted(axis.values, key=float), keyword) if axis.numeric else axis  # type: ignore[arg-type]


def _steps(name: str, text: str, first: object, last: object) -> list[float]:
    """Whole numbers if the ends are, and so is every step."""
    parts = [part.strip().lower() for part in text.split(":")]
    logarithmic = parts[3:] == ["log"]
    is_counted = len(parts) == 3 + logarithmic and parts[2].isdecimal() and len(parts[2]) < 10
    if not (is_counted and isinstance(first, int | float) and isinstance(last, int | float)):
        raise InputError(f"{name}={text} is not FIRST:LAST:COUNT. {EXAMPLES}")
    if not 2 <= (count := int(parts[2])) <= MOST_RUNS:
        raise InputError(f"{name}={text}: the count of steps must be from 2 to {MOST_RUNS:,}.")
    if logarithmic and min(first, last) <= 0:
        raise InputError(f"{name}={text}: logarithmic steps need ends above 0.")
    shares = [index / (count - 1) for index in range(count)]
    values = [
        first ** (1 - share) * last**share if logarithmic else first + (last - first) * share
        for share in shares
    ]
    if isinstance(first + last, int) and all(abs(v - round(v)) <= 1e-6 for v in values):
        return [round(value) for value in values]
    return [float(f"{value:.7g}") for value in values]
