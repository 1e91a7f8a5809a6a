"""Several sessions side by side: the options that differ, and how each came out."""

from collections.abc import Mapping, Sequence

from rich.console import Group
from rich.text import Text

from critlab.config import OPTIONS
from critlab.diagnose.verdict import last_usable
from critlab.formatting import MISSING, duration, number, option_value, printable
from critlab.report.health import codes, verdict_at
from critlab.report.layout import Cell, styled, table
from critlab.session.inputs import identity
from critlab.session.measures import summarised
from critlab.session.records import Session

_SESSIONS_PER_TABLE = 5


def differing_options(sessions: Sequence[Session]) -> dict[str, list[str]]:
    """Each option on which the sessions disagree, with its value in each, ready to show."""
    # alpha only repeats sigma_w2, and every session has its own file.
    names = dict.fromkeys(name for session in sessions for name in session.config)
    values = {
        printable(name): [identity(session).get(name) for session in sessions]
        for name in names
        if name != "alpha" and not (name in OPTIONS and OPTIONS[name].group == "Place")
    }
    return {
        name: [option_value(value) for value in row]
        for name, row in values.items()
        if any(value != row[0] for value in row)
    }


def comparison(named: Mapping[str, Session]) -> Group:
    """What `compare --batch` prints. The keys are the names to show, such as the paths."""
    sessions = list(named.values())
    options = differing_options(sessions)
    outcomes = [_outcome(session) for session in sessions]
    rows: list[list[Cell]] = [[name, *values] for name, values in options.items()]
    divide = len(rows)
    for name in max(outcomes, key=len):
        cells = [outcome.get(name, MISSING) for outcome in outcomes]
        if any(str(cell) != MISSING for cell in cells):
            rows.append([name, *cells])
    parts: list[Text | Group] = [
        Text(f"{index}: {printable(name)}") for index, name in enumerate(named, start=1)
    ]
    for start in range(1, len(sessions) + 1, _SESSIONS_PER_TABLE):
        columns = range(start, min(start + _SESSIONS_PER_TABLE, len(sessions) + 1))
        heads = ["", *map(str, columns)]
        picked = [[row[0], *(row[column] for column in columns)] for row in rows]
        parts.append(Group(Text(), table("Outcome", heads, picked[divide:])))
        if divide:
            parts.append(Group(Text(), table("Options that differ", heads, picked[:divide])))
    if not options:
        parts.append(Text("\nThe options are the same."))
    return Group(*parts)


def _outcome(session: Session) -> dict[str, Cell]:
    if not session.snapshots:
        return {"status": session.status}
    last = last_usable(session) or session.snapshots[-1]
    start, end = verdict_at(session, session.snapshots[0]), verdict_at(session, last)
    findings = [styled(codes([finding]), finding.severity) for finding in end.findings]
    return {
        "status": session.status,
        "health": styled(end.health),
        "findings": Text("\n").join(findings) or MISSING,
        "health at start": styled(start.health),
        "phase at start": styled(start.phase),
        "phase": styled(end.phase),
        "rank": end.rank or MISSING,
        "net gain at start": number(start.net_gain),
        **{m.summary_label: m.text(m.value(session, last)) for m in summarised()},
        "time": duration(session.snapshots[-1].seconds or None),
    }
