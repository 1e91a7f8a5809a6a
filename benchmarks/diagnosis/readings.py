"""What `critlab.probe` makes of each labelled network, from its start and with no labels."""

import argparse
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import critlab
from benchmarks.diagnosis.corpus import Case, cases, outcomes
from benchmarks.diagnosis.families import FAMILIES
from critlab.session.files import save

PROBES, INPUTS = 4, 64
HEALTHS = ("healthy", "doubtful", "failing")

Shares = dict[str, dict[str, float]]


class Labelled(NamedTuple):
    family: str
    name: str
    outcome: str
    session: critlab.Session
    ordinary: bool = True  # drawn from the recipes that people usually write


def cache_argument(about: str | None) -> Path | None:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the readings between runs")
    folder: Path | None = parser.parse_args().cache
    return folder


def read(case: Case, cache: Path | None = None) -> critlab.Session:
    path = cache and cache / f"{case.name}.json"
    if path and path.exists():
        return critlab.load(path)
    session = critlab.probe(case.build(), case.inputs(INPUTS), probes=PROBES).session
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        save(session, path)
    return session


def labelled(split: str, cache: Path | None) -> list[Labelled]:
    known = outcomes()
    return [
        Labelled(
            case.family, case.name, known[case.name].outcome, read(case, cache), _is_ordinary(case)
        )
        for case in cases()
        if case.split == split and case.name in known
    ]


def _is_ordinary(case: Case) -> bool:
    index = int(case.name.removeprefix(f"{case.family}-").partition("-")[0])
    return FAMILIES[case.family].plan[index] == "u"


def shares(pairs: Iterable[tuple[str, str | None]]) -> Shares:
    """From (outcome, health) pairs: within each outcome, the share of each health."""
    counts = Counter(pairs)
    totals = Counter(outcome for outcome, _ in counts.elements())
    return {
        outcome: {health: counts[outcome, health] / total for health in HEALTHS}
        for outcome, total in totals.items()
    }
