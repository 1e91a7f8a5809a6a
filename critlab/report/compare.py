"""Several sessions side by side: the options that differ, and how each came out."""

from collections.abc import Mapping, Sequence

from rich.console import Group
from rich.text import Text

from critlab.config import OPTIONS
from critlab.diagnose.course import Course
from critlab.diagnose.verdict import last_usable
from critlab.formatting import MISSING, duration, number, option_value, percent, printable
from critlab.report.layout import Cell, phase_text, table
from critlab.report.phase import phase_word
from critlab.session.records import Session

_SESSIONS_PER_TABLE = 5


def differing_options(sessions: Sequence[Session]) -> dict[str, list[str]]:
    """Each option on which the sessions disagree, with its value in each, ready to show."""
    # alpha only repeats sigma_w2, and every session has its own file.
    names = dict.fromkeys(name for session in sessions for name in session.config)
    values = {
        printable(name): [session.config.get(name) for session in sessions]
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
    rows += [[name, *(outcome.get(name, MISSING) for outcome in outcomes)] for name in _OUTCOMES]
    parts: list[Text | Group] = [
        Text(f"{index}: {printable(name)}") for index, name in enumerate(named, start=1)
    ]
    for start in range(1, len(sessions) + 1, _SESSIONS_PER_TABLE):
        columns = range(start, min(start + _SESSIONS_PER_TABLE, len(sessions) + 1))
        heads = ["", *map(str, columns)]
        picked = [[row[0], *(row[column] for column in columns)] for row in rows]
        if divide:
            parts.append(Group(Text(), table("Options that differ", heads, picked[:divide])))
        parts.append(Group(Text(), table("Outcome", heads, picked[divide:])))
    if not options:
        parts.append(Text("\nThe options are the same."))
    return Group(*parts)


_OUTCOMES = (
    "status",
    "phase at start",
    "phase",
    "net gain at start",
    "net gain",
    "rank",
    "surviving",
    "top singular value",
    "effective rank",
    "accuracy",
    "loss",
    "time",
)


def _outcome(session: Session) -> dict[str, Cell]:
    last = last_usable(session)
    if last is None:
        return {"status": session.status}
    course = Course.up_to(session, last)
    start, end, ending = course.start, course.verdict, phase_word(course)
    cells: list[Cell] = [
        session.status,
        phase_text(start.phase or MISSING, start.phase),
        phase_text(ending, ending),
        number(start.net_gain),
        number(end.net_gain),
        end.rank or MISSING,
        number(last.surviving[-1]),
        number(next(iter(last.singular_values), None)),
        number(last.effective_rank),
        percent(last.accuracy),
        number(last.loss),
        duration(session.snapshots[-1].seconds or None),
    ]
    return dict(zip(_OUTCOMES, cells, strict=True))
