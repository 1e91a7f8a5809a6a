"""Several sessions side by side: the options that differ, and which differ only in their seeds."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from critlab.config import OPTIONS, keywords
from critlab.config.resolve import has_effect
from critlab.config.schema import BUILT_IN_ONLY
from critlab.diagnose.remedies import run_config
from critlab.formatting import option_value, printable
from critlab.session.inputs import identity
from critlab.session.records import Session

_LAYOUT = "layout checksum"  # of the layers' names and sizes, and how they are joined
_SEED = re.compile(r"(.*[._])?seed", re.IGNORECASE)
_MOST_IN_A_LABEL = 3


@dataclass(frozen=True)
class Group:
    """One session, or the seeds of one setting."""

    label: str
    names: list[str]
    sessions: list[Session]

    @property
    def counted(self) -> list[Session]:
        """Those that enter a mean: as in a sweep the finished ones, if there are any."""
        measured = [session for session in self.sessions if session.snapshots]
        return [session for session in measured if session.status == "finished"] or measured


@dataclass(frozen=True)
class Comparison:
    names: list[str]
    sessions: list[Session]
    groups: list[Group]
    options: dict[str, list[str]]  # those that differ, with a value for each group
    places: list[int]  # the group of each session

    @classmethod
    def of(
        cls, names: Sequence[str], sessions: Sequence[Session], each: bool = False
    ) -> "Comparison":
        """Seeds are grouped, unless `each` is to stand alone or nothing else differs."""
        described = [_described(session) for session in sessions]
        settings = _without_seeds(described)
        places = _places(described, settings)
        if each or not 1 < len(set(places)) < len(places):
            places, settings = list(range(len(sessions))), described
        members = [[i for i, at in enumerate(places) if at == p] for p in range(max(places) + 1)]
        options = _differing([settings[first] for first, *_ in members])
        groups = [
            Group(
                _label(options, place) if len(members) < len(places) else printable(names[own[0]]),
                [names[index] for index in own],
                [sessions[index] for index in own],
            )
            for place, own in enumerate(members)
        ]
        return cls([*names], [*sessions], groups, options, places)

    @property
    def has_seeds(self) -> bool:
        return len(self.groups) < len(self.sessions)

    def what_differs(self) -> str:
        if self.options:
            return f"They differ in {', '.join(self.options)}."
        if all(session.is_run for session in self.sessions):
            return "The options are the same."
        return "No recorded option differs. To record your own, pass config= to watch."

    def values(self) -> list[dict[str, Any]]:
        """Each session's options that differ, seeds too, as they are stored."""
        described = [_described(session) for session in self.sessions]
        differing = _differing(described)
        names = {name: None for each in described for name in each if printable(name) in differing}
        return [{name: options.get(name) for name in names} for options in described]

    def shared(self) -> dict[str, Any]:
        """The options on which all agree."""
        first, *others = map(_described, self.sessions)
        same = (name for name in first if all(each.get(name) == first[name] for each in others))
        idle = idle_options(self.sessions[0]) - _keywords(self.sessions[0]).keys()
        return {name: first[name] for name in same if name not in {_LAYOUT, *idle}}


def _without_seeds(described: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Nor a text that is unique to each run and has its seed in it, as a run's name does."""
    seeds = [[str(v) for k, v in each.items() if _SEED.fullmatch(k)] for each in described]

    def is_named_by_seed(name: str) -> bool:
        texts = [each.get(name) for each in described]
        return all(
            isinstance(text, str) and texts.count(text) == 1 and any(seed in text for seed in own)
            for text, own in zip(texts, seeds, strict=True)
        )

    names = {name for each in described for name in each}
    dropped = {name for name in names if _SEED.fullmatch(name) or is_named_by_seed(name)}
    return [{k: v for k, v in each.items() if k not in dropped} for each in described]


def _places(described: list[dict[str, Any]], settings: list[dict[str, Any]]) -> list[int]:
    """A seed that comes twice starts a new group: those runs differ in something unrecorded."""
    seen: Counter[tuple[int, str]] = Counter()
    numbers: dict[tuple[int, int], int] = {}
    places = []
    for options, setting in zip(described, settings, strict=True):
        kind = settings.index(setting)
        seeds = str(sorted((k, str(v)) for k, v in options.items() if _SEED.fullmatch(k)))
        seen[kind, seeds] += 1
        places.append(numbers.setdefault((kind, seen[kind, seeds]), len(numbers)))
    return places


def _label(options: dict[str, list[str]], place: int) -> str:
    """By as few options as tell the groups apart. A user's own come before those of the model."""
    chosen: list[list[str]] = []
    for name in sorted(options, key=lambda name: name in ("layers", "parameters")):
        more = [*chosen, [f"{name}={value}" for value in options[name]]]
        if len(set(zip(*more, strict=True))) > max(1, len(set(zip(*chosen, strict=True)))):
            chosen = more
    labels = [", ".join(parts) for parts in zip(*chosen[:_MOST_IN_A_LABEL], strict=True)]
    if not labels:
        return f"group {place + 1}"
    return labels[place] if labels.count(labels[place]) == 1 else f"{labels[place]} ({place + 1})"


def _differing(described: Sequence[dict[str, Any]]) -> dict[str, list[str]]:
    """Each option on which they disagree, with its value in each, ready to show."""
    names = dict.fromkeys(name for options in described for name in options)
    rows = {printable(name): [options.get(name) for options in described] for name in names}
    differing = {name: _apart(row) for name, row in rows.items() if row.count(row[0]) < len(row)}
    # The layout follows from whatever else differs, so it is listed only where nothing does.
    telling = {name: row for name, row in differing.items() if name != _LAYOUT}
    return telling or differing


def _described(session: Session) -> dict[str, Any]:
    options = identity(session)
    if session.is_run:
        # alpha only repeats sigma_w2, and every session has its own file.
        places = [name for name, option in OPTIONS.items() if option.group == "Place"]
        unused = {"alpha", "set", *places, *(BUILT_IN_ONLY if session.origin == "model" else ())}
        own = {name: value for name, value in options.items() if name not in unused}
        return own | {f"set.{k}" if k in own else k: v for k, v in _keywords(session).items()}
    layout = zlib.crc32(
        msgspec.json.encode([session.layers, session.normalised, session.structure.skips])
    )
    return {"layers": len(session.layers)} | options | {_LAYOUT: f"{layout:08x}"}


def _keywords(session: Session) -> dict[str, Any]:
    """Those of `--set`, each an option of its own."""
    config = run_config(session) if session.config.get("set") else None
    return keywords.parse(config.set) if config else {}


def idle_options(session: Session) -> set[str]:
    """A run stores every option, also those of other kinds of network."""
    config = run_config(session)
    return {name for name in OPTIONS if not has_effect(name, config)} if config else set()


def _apart(values: list[Any]) -> list[str]:
    """As they would be typed, or in full where that would make two look alike."""
    texts = [option_value(value) for value in values]
    is_enough = len(set(texts)) > 1 and all(
        values[texts.index(text)] == value for text, value in zip(texts, values, strict=True)
    )
    return texts if is_enough else [printable(repr(value)) for value in values]
