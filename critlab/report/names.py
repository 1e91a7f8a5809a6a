"""Names of sessions that stay apart, also where they are cut short."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from critlab.formatting import printable

_WORD = re.compile(r"(?:[^\W_]|(?<=\d)\.(?=\d)|=)+[\W_]*|[\W_]+")
_CUT = "…"


def session_names(paths: Sequence[Path]) -> list[str]:
    """Where two files have one name, each gets the folders in which they differ."""
    by_name = defaultdict(list)
    for path in dict.fromkeys(paths):
        by_name[path.name.removesuffix(".json")].append(path)
    names = {}
    for name, same in by_name.items():
        shared = set.intersection(*(set(path.parent.parts) for path in same))
        for path in same:
            names[path] = "/".join([*(p for p in path.parent.parts if p not in shared), name])
    return [names[path] for path in paths]


def cut_apart(names: Sequence[str], width: int) -> list[str]:
    """Each within `width` characters. What goes first is the words that names like it share."""
    names = [printable(name) for name in names]
    families: defaultdict[str, list[list[str]]] = defaultdict(list)
    for name in dict.fromkeys(names):
        families[name[: max(width // 3, 1)]].append(_WORD.findall(name))
    short: dict[str, str] = {}
    for family in families.values():
        shared = set.intersection(*({*words} for words in family)) if family[1:] else set()
        whole = ["".join(words) for words in family]
        cut = [_without(words, shared, width) for words in family]
        short |= dict(zip(whole, _told_apart(whole, cut, width), strict=True))
    return [short[name] for name in names]


def _without(words: list[str], shared: set[str], width: int) -> str:
    """The first word goes last, since it says what kind of run this is."""
    kept = list(words)

    def joined() -> str:
        return (
            re.sub(f"[\\W_]?(?:{_CUT})+", _CUT, "".join(kept)) if kept != words else "".join(kept)
        )

    for index in [*range(1, len(words)), 0] if words else []:
        if len(joined()) > width and words[index] in shared:
            kept[index] = _CUT
    return _middle_cut(joined(), width)


def _told_apart(whole: list[str], cut: list[str], width: int) -> list[str]:
    """Those that still look alike start where they first differ."""
    alike = defaultdict(list)
    for name, text in zip(whole, cut, strict=True):
        alike[text].append(name)
    starts = {text: _shared_length(same) for text, same in alike.items() if same[1:]}
    return [
        _end_cut(_CUT + name[max(starts[text] - width // 3, 0) :], width)
        if text in starts
        else text
        for name, text in zip(whole, cut, strict=True)
    ]


def _shared_length(names: list[str]) -> int:
    pairs = zip(min(names), max(names), strict=False)
    return next((index for index, (a, b) in enumerate(pairs) if a != b), len(min(names)))


def _middle_cut(text: str, width: int) -> str:
    head = (width - 1) // 3
    return text if len(text) <= width else text[:head] + _CUT + text[len(text) - width + head + 1 :]


def _end_cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + _CUT
