"""Layers' names: telling them apart, listing them, and choosing among them by pattern."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from critlab.config.option import did_you_mean
from critlab.errors import InputError
from critlab.formatting import listed


def distinct(names: Sequence[str]) -> list[str]:
    """A name that comes again, as that of a module that is called twice does, gets a number."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return numbered


def measured_note(names: Sequence[str]) -> str:
    return f"Measured {len(names)} {'block' if len(names) == 1 else 'blocks'}: {listed(names)}."


def matching_names(
    names: Sequence[str], patterns: Sequence[str], suggested: Sequence[str]
) -> list[int]:
    """The indices of the names that match. A pattern that matches none is an error."""
    found: set[int] = set()
    for pattern in patterns:
        matches = {
            i for i, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern)
        }
        if not matches:
            if any(name.startswith(f"{pattern}.") for name in names):
                hint = f" For the modules inside it, ask for '{pattern}.*'."
            else:
                hint = did_you_mean(pattern, names) or f" There are: {listed(suggested) or 'none'}."
            raise InputError(f"No layer that the input passes through matches {pattern!r}.{hint}")
        found |= matches
    return sorted(found)
