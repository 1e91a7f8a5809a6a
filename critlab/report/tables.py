"""A session as it is printed: the verdict, its findings, a paragraph and a table.

It fits 80 columns, and only users' own text may be non-ASCII.
"""

import io
from collections.abc import Iterator
from importlib.util import find_spec

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

from critlab.diagnose.verdict import last_usable
from critlab.formatting import counted, duration, printable
from critlab.report import readout
from critlab.report.check import check_parts
from critlab.report.health import problems, verdict_at
from critlab.report.layer_tables import brief_table, fan_table, full_tables, rows_to_show
from critlab.report.layout import severity_heading, spaced, styled
from critlab.report.trace_tables import course_parts
from critlab.session.records import Finding, Session, Snapshot, Verdict
from critlab.session.traces import last_step

_BRIEF_ROWS, _VERBOSE_ROWS = 8, 16
_INDENT = "  "


def session_report(session: Session, verbose: bool = False) -> Group:
    """What `--batch` prints."""
    last = last_usable(session) or next(reversed(session.snapshots), None)
    if last is None:
        return spaced(
            [Text(_ending(session)), *_notes(session), Text("Nothing has been measured.")]
        )
    closing = _ending(session) + ("" if verbose else " --verbose prints more.")
    most = _VERBOSE_ROWS if verbose else _BRIEF_ROWS
    return spaced([*_parts(session, last, verbose, most), Text(closing, style="dim")])


def snapshot_report(session: Session, snapshot: Snapshot, verbose: bool = False) -> Group:
    """One snapshot of a user's model. `verbose` has every layer."""
    most = len(session.layers) if verbose else _BRIEF_ROWS
    return spaced(list(_parts(session, snapshot, verbose, most)))


def show(renderable: RenderableType) -> None:
    """Print to standard output, in colour if that is a terminal."""
    Console().print(renderable, crop=False)


def as_text(renderable: RenderableType, width: int = 80) -> str:
    """With no colour, for a `repr`."""
    return _recorded(renderable, width).export_text().rstrip()


def as_html(renderable: RenderableType, width: int = 100) -> str:
    """For a notebook. It takes the page's own text and background colours."""
    frame = '<pre style="font-family: monospace; line-height: 1.25">{code}</pre>'
    return _recorded(renderable, width).export_html(inline_styles=True, code_format=frame)


def check_html(session: Session) -> str:
    """For a notebook: the plot is a picture if matplotlib is there to draw it."""
    snapshot = session.snapshots[0]
    if not find_spec("matplotlib"):
        return as_html(snapshot_report(session, snapshot))
    from critlab.report.figures.check import check_svg

    words = spaced(list(_parts(session, snapshot, False, _BRIEF_ROWS, plot=False)))
    return as_html(words) + check_svg(session)


def _recorded(renderable: RenderableType, width: int) -> Console:
    console = Console(file=io.StringIO(), width=width, record=True, force_jupyter=False)
    console.print(renderable, crop=False)
    return console


def _parts(
    session: Session, snapshot: Snapshot, verbose: bool, most: int, plot: bool = True
) -> Iterator[RenderableType]:
    verdict = verdict_at(session, snapshot)
    yield Group(*_verdict(session, snapshot, verdict, verbose))
    if session.check:
        yield from check_parts(session.check, plot)
        if not verbose:
            yield from _notes(session)
            return
    paragraphs = []
    if verbose or not problems(verdict):  # a finding's evidence says it better
        paragraphs.append(readout.summary(session, snapshot, verdict))
    if verbose:
        paragraphs += readout.details(session, snapshot, verdict)
    yield from map(Text, filter(None, paragraphs))
    yield from course_parts(session, verbose)
    rows = rows_to_show(session, snapshot, verdict, most)
    if verbose:
        first = session.snapshots[0]
        moments = (
            {"start": first, "end": snapshot} if snapshot.step > first.step else {"": snapshot}
        )
        yield from full_tables(session, moments, rows)
        if len(rows) < len(session.layers):
            shown = f"{len(rows)} of {len(session.layers):,} layers are shown."
            yield Text(f"{shown} `critlab export SESSION --to FILE.csv` has them all.", style="dim")
    elif any(value is not None for value in snapshot.chi or snapshot.q):
        yield brief_table(session, snapshot, verdict, rows)
    if session.fan:
        yield fan_table(session.fan)
    yield from _notes(session)


def _verdict(
    session: Session, snapshot: Snapshot, verdict: Verdict, verbose: bool
) -> Iterator[RenderableType]:
    facts = ", ".join(readout.facts(session, snapshot, verdict))
    health, reached = styled(verdict.health or "none"), last_step(session)
    is_old = verdict.step is not None and verdict.step < reached
    age = f" {readout.age(verdict, reached)}" if is_old else ""
    yield Text.assemble(("Verdict: ", "bold"), health, f"{age} ({facts})")
    for index, finding in enumerate(verdict.findings):
        # A check's faults may have nothing to do with each other.
        is_own = bool(session.check) and finding.severity != "note"
        yield _Finding(finding, explained=verbose or index == 0 or is_own, verbose=verbose)


def _ending(session: Session) -> str:
    facts = [counted(len(session.layers), "layer")] if session.layers else []
    if session.snapshots and session.snapshots[-1].seconds:
        last = session.snapshots[-1]
        facts += [counted(steps, "step")] if (steps := last_step(session)) else []
        facts.append(duration(last.seconds))
    if device := session.environment.get("device"):
        facts.append(f"on {device}")
    ending = session.status.capitalize() + (f": {', '.join(facts)}." if facts else ".")
    return printable(f"{ending} {session.message}".rstrip())


def _notes(session: Session) -> list[Text]:
    notes = "\n".join(f"Note: {printable(note)}" for note in session.notes)
    return [Text(notes)] if notes else []


class _Finding:
    """A heading, and under it the evidence and the remedy."""

    def __init__(self, finding: Finding, explained: bool, verbose: bool) -> None:
        self.finding, self.explained, self.verbose = finding, explained, verbose

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        finding = self.finding
        heading = severity_heading(finding.severity)
        yield Text.assemble(heading, (readout.title(finding), "bold"), f" {readout.place(finding)}")
        if not self.explained:
            return
        meaning = readout.meaning(finding) if self.verbose else ""
        for words in filter(None, (meaning, finding.evidence, finding.remedy)):
            for line in Text(printable(words)).wrap(console, options.max_width - len(_INDENT)):
                line.rstrip()
                yield Text(_INDENT) + line
        if finding.command:
            # On one line however long it is, so that it can be pasted whole.
            yield Segment(f"{_INDENT * 2}{printable(finding.command)}\n")
