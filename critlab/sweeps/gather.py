"""The sweep that some sessions make, though nobody planned it: its axes are where they differ."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from critlab.config import OPTIONS, keywords
from critlab.config.schema import BUILT_IN_ONLY
from critlab.errors import InputError
from critlab.formatting import counted, listed
from critlab.session.inputs import identity
from critlab.session.records import Session
from critlab.session.sharing import shared_text
from critlab.session.sweep import Axis, Run, Sweep, Value

Options = dict[str, Value]

_SEED = re.compile(r"(.*[._ -])?(seed|random_state)", re.IGNORECASE)
# `watch` adds these to a user's options. They mostly follow from those.
_FOLLOWING = ("parameters", "probes", "probe_inputs", "probe_every")
_ADDED_LATE = ("optimizer", *_FOLLOWING)  # so that a run may lack one and yet not differ
_LEAST_SERIAL = 100_000  # a job's number, or a time
_PLACES = {"alpha", *(name for name, option in OPTIONS.items() if option.group == "Place")}


def options_of(session: Session) -> Options:
    options = identity(session)
    if session.is_run:
        idle = BUILT_IN_ONLY if session.origin == "model" else ()
        options = {name: each for name, each in options.items() if name not in (*_PLACES, *idle)}
        with suppress(InputError):
            passed = keywords.parse(options.get("set"))
            options.pop("set", None)
            options |= {f"set.{key}" if key in options else key: v for key, v in passed.items()}
    return {name: _value(value) for name, value in options.items()}


def _value(value: object) -> Value:
    if value is None or isinstance(value, int | float):
        return value
    return shared_text(str(value), [])


def gathered(options: Mapping[str, Options], notes: Sequence[str] = ()) -> Sweep:
    """`options` are each session's, by the name of its file."""
    runs = list(options.values())
    keys = list(dict.fromkeys(key for run in runs for key in run))
    differing = [key for key in keys if len(_values(runs, key)) > 1]
    seeds = sorted(filter(_SEED.fullmatch, differing), key=lambda key: key != "seed")
    names = [key for key in differing if key not in seeds and key not in _FOLLOWING]
    labels = _labels(runs, names, seeds)
    names = [name for name in names if name not in labels]
    for key in _FOLLOWING:
        known = [run for run in runs if key in run]
        if key in differing and _count(known, [*names, key]) > _count(known, names):
            names.append(key)
    axes = [Axis(n, sorted({run.get(n) for run in runs}, key=_in_order)) for n in names]
    # The first runs across a figure.
    axes.sort(key=lambda axis: (not axis.numeric, -len(axis.values)))
    seed = seeds[0] if seeds else "seed"
    members = [
        Run(file, tuple(run.get(axis.name) for axis in axes), run.get(seed))
        for file, run in options.items()
    ]
    members.sort(key=lambda run: [*map(_in_order, (*run.point, run.seed, run.file))])
    notes = list(notes)
    if labels:
        notes.append(f"{listed(labels)}: each run has its own, so it is taken for the run's name.")
    if seeds not in ([], ["seed"]):
        notes.append(f"Means are over {listed(seeds)}.")
    if repeats := len(runs) - _count(runs, [*names, *seeds]):
        notes.append(
            f"The options and the seed of {counted(repeats, 'run')} are another's too, and each"
            " counts as one more seed. If they differ, say how in watch's `config`."
        )
    return Sweep(
        axes=axes,
        seeds=sorted({run.seed for run in members if type(run.seed) is int}),
        options={k: next(iter(_values(runs, k))) for k in keys if k not in (*differing, "seed")},
        notes=notes,
        members=members,
    )


def _values(runs: Sequence[Options], key: str) -> set[Value]:
    return {run.get(key) for run in runs if key in run or key not in _ADDED_LATE}


def _count(runs: Sequence[Options], keys: Sequence[str]) -> int:
    """How many runs these keys tell apart."""
    return len({tuple(map(run.get, keys)) for run in runs})


def _labels(runs: Sequence[Options], names: list[str], seeds: list[str]) -> list[str]:
    """Keys such as a run's name or its start time, which would keep its seeds apart."""
    unique = [
        name
        for name in names
        if _count(runs, [name]) == len(runs) and all(_is_name(run.get(name)) for run in runs)
    ]
    rest = [name for name in names if name not in unique]
    if not seeds or _count(runs, [*rest, *seeds]) < len(runs):
        return []
    if _count(runs, seeds) < len(runs):
        return unique
    # With a seed for each run, relu and tanh could be names too. Only a name spells its seed.
    return [name for name in unique if all(str(r.get(seeds[0])) in str(r[name]) for r in runs)]


def _is_name(value: Value) -> bool:
    return isinstance(value, str) or (value or 0) >= _LEAST_SERIAL


def _in_order(value: Value) -> tuple[int, Any]:
    """Nothing, then numbers, then text with resnet18 before resnet101."""
    if isinstance(value, str):
        return 2, (re.sub(r"\d+", lambda digits: digits[0].zfill(20), value), value)
    return (0, 0) if value is None else (1, value)
