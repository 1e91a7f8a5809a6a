"""What `critlab.probe` makes of each labelled network, from its start and with no labels."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import critlab
from benchmarks.diagnosis.corpus import Case, cases, outcomes

PROBES, INPUTS = 4, 64


class Labelled(NamedTuple):
    case: Case
    outcome: str
    session: critlab.Session


def labelled(wanted: Callable[[Case], bool]) -> Iterator[Labelled]:
    known = outcomes()
    for case in cases():
        if case.name in known and wanted(case):
            reading = critlab.probe(case.build(), case.inputs(INPUTS), probes=PROBES)
            yield Labelled(case, known[case.name].outcome, reading.session)


def shares(pairs: Iterable[tuple[str, str | None]]) -> dict[str, dict[str | None, float]]:
    """From (outcome, health) pairs, the share of each health within each outcome."""
    counts = Counter(pairs)
    totals = Counter(outcome for outcome, _ in counts.elements())
    return {
        outcome: {h: counts[outcome, h] / total for h in ("healthy", "doubtful", "failing")}
        for outcome, total in totals.items()
    }
