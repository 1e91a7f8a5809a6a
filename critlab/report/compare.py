"""Several sessions side by side: the options that differ, and how each came out."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from rich.console import Group
from rich.text import Text

from critlab.config import OPTIONS
from critlab.diagnose.verdict import last_usable
from critlab.formatting import MISSING, duration, number, option_value, printable
from critlab.report.health import codes, current_phase, verdict_at, verdict_by
from critlab.report.layout import Cell, styled, table
from critlab.report.traces import bin_by, value_text
from critlab.session.inputs import identity
from critlab.session.measures import summarised
from critlab.session.records import Session
from critlab.session.traces import LOSS, last_step

_SESSIONS_PER_TABLE = 5
_LAYOUT = "layout checksum"  # of the layers' names and sizes, and how they are joined


def differing_options(sessions: Sequence[Session]) -> dict[str, list[str]]:
    """Each option on which the sessions disagree, with its value in each, ready to show."""
    described = [_described(session) for session in sessions]
    names = dict.fromkeys(name for options in described for name in options)
    rows = {printable(name): [options.get(name) for options in described] for name in names}
    differing = {name: _apart(row) for name, row in rows.items() if row.count(row[0]) < len(row)}
    # The layout follows from whatever else differs, so it is listed only where nothing does.
    telling = {name: row for name, row in differing.items() if name != _LAYOUT}
    return telling or differing


def _described(session: Session) -> dict[str, Any]:
    options = identity(session)
    if session.origin == "built_in":
        # alpha only repeats sigma_w2, and every session has its own file.
        places = [name for name, option in OPTIONS.items() if option.group == "Place"]
        return {name: value for name, value in options.items() if name not in ("alpha", *places)}
    layout = zlib.crc32(msgspec.json.encode([session.layers, session.structure]))
    return {"layers": len(session.layers)} | options | {_LAYOUT: f"{layout:08x}"}


def _apart(values: list[Any]) -> list[str]:
    """As they would be typed, or in full where that would make two look alike."""
    texts = [option_value(value) for value in values]
    is_enough = len(set(texts)) > 1 and all(
        values[texts.index(text)] == value for text, value in zip(texts, values, strict=True)
    )
    return texts if is_enough else [printable(repr(value)) for value in values]


def what_differs(sessions: Sequence[Session]) -> str:
    if differing := differing_options(sessions):
        return f"They differ in {', '.join(differing)}."
    if all(session.origin == "built_in" for session in sessions):
        return "The options are the same."
    return "No recorded option differs. To record your own, pass config= to watch."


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
        parts.append(Text(f"\n{what_differs(sessions)}"))
    return Group(*parts)


def _outcome(session: Session) -> dict[str, Cell]:
    if not session.snapshots:
        return {"status": session.status}
    last = last_usable(session) or session.snapshots[-1]
    start, end = verdict_by(session, session.snapshots[0].step), verdict_at(session, last)
    findings = [styled(codes([finding]), finding.severity) for finding in end.findings]
    return {
        "status": session.status,
        "health": styled(end.health),
        "findings": Text("\n").join(findings) or MISSING,
        "first alert": f"step {session.alerts[0].step:,}" if session.alerts else MISSING,
        "health at start": styled(start.health),
        "phase at start": styled(start.phase),
        "phase": styled(current_phase(session)),
        "rank": end.rank or MISSING,
        "net gain at start": number(start.net_gain),
        **{m.summary_label: m.text(m.value(session, last)) for m in summarised()},
        "training loss": value_text(bin_by(session, LOSS, last_step(session))),
        "time": duration(session.snapshots[-1].seconds or None),
    }
