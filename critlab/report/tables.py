"""A session as Rich renderables that fit 80 columns. Only users' own text may be non-ASCII."""

import io
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from critlab.diagnose.course import Course
from critlab.diagnose.verdict import judge, last_usable
from critlab.formatting import MISSING, counted, duration, number, percent, printable, shortened
from critlab.report.layout import Cell, phase_text, spaced, spread_out, table
from critlab.report.phase import phase_word
from critlab.report.readout import headline, range_fault, readout
from critlab.session.derived import chi_per_unit
from critlab.session.measures import MEASURES, Measure, in_group, present
from critlab.session.records import Fan, Session, Snapshot, Theory, Values

_MOST_ROWS = 16
_NAME_WIDTH = 18
_ACROSS = 3  # measures in one table


def session_report(session: Session) -> Group:
    """All that `--batch` prints: the tables before and after training, then the readout."""
    return spaced(list(_session_parts(session)))


def snapshot_report(session: Session, snapshot: Snapshot) -> Group:
    """One snapshot with every layer, the session's notes and the readout."""
    every = range(len(session.layers))
    return spaced(
        [
            _expansion("Expansion", session, snapshot, every),
            *_other_measures(session, {"": snapshot}, every),
            *_notes(session),
            *_readout(session, snapshot),
        ]
    )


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


def _recorded(renderable: RenderableType, width: int) -> Console:
    console = Console(file=io.StringIO(), width=width, record=True, force_jupyter=False)
    console.print(renderable, crop=False)
    return console


def _session_parts(session: Session) -> Iterator[RenderableType]:
    yield Text(_summary(session))
    last = last_usable(session) or next(reversed(session.snapshots), None)
    if last is None:
        yield from _notes(session)
        yield Text("Nothing has been measured.")
        return
    first = session.snapshots[0]
    shown = {"start": first, "end": last} if last is not first else {"": first}
    rows = _rows(session, list(shown.values()))
    for snapshot in shown.values():
        yield _expansion(_moment(snapshot), session, snapshot, rows)
    yield from _other_measures(session, shown, rows)
    if len(rows) < len(session.layers):
        yield Text(
            f"{len(rows)} of {len(session.layers):,} layers are shown."
            " `critlab export SESSION --to FILE.csv` has them all.",
            style="dim",
        )
    if any(snapshot.singular_values for snapshot in shown.values()):
        yield _spectrum(shown)
    if session.scales or (session.theory and session.theory.chi):
        yield _start(session, first, rows)
    if session.theory:
        yield Text(theory_summary(session.theory))
    if session.fan:
        yield _fan(session.fan)
    yield from _notes(session)
    yield from _readout(session, last)


def _summary(session: Session) -> str:
    facts = [counted(len(session.layers), "layer")] if session.layers else []
    if session.snapshots and session.snapshots[-1].seconds:
        last = session.snapshots[-1]
        facts += [counted(last.step, "step")] if last.step else []
        facts.append(duration(last.seconds))
    if device := session.environment.get("device"):
        facts.append(f"on {device}")
    summary = session.status.capitalize() + (f": {', '.join(facts)}." if facts else ".")
    return printable(f"{summary} {session.message}".rstrip())


def _rows(session: Session, snapshots: list[Snapshot]) -> list[int]:
    keep = [judge(session, snapshot).worst_layer for snapshot in snapshots]
    for fault in filter(None, (snapshot.range_fault for snapshot in snapshots)):
        keep += [fault.layer - 1, fault.layer]
    # Past a range fault every row is empty: the first of them says so.
    measured = max((i for s in snapshots for i, c in enumerate(s.chi) if c is not None), default=0)
    return spread_out(min(len(session.layers), measured + 2), _MOST_ROWS, [1, *keep])


def _moment(snapshot: Snapshot) -> str:
    if snapshot.epoch:
        moment = f"After {counted(round(snapshot.epoch, 2), 'epoch')}"
    else:
        moment = "After training" if snapshot.step else "At the start"
    scores = [f"accuracy {percent(snapshot.accuracy)}"] if snapshot.accuracy is not None else []
    scores += [f"loss {number(snapshot.loss)}"] if snapshot.loss is not None else []
    return f"{moment}: {', '.join(scores)}" if scores else moment


def _by_layer(
    title: str, session: Session, rows: Sequence[int], columns: Iterable[tuple[str, Sequence[Cell]]]
) -> Table:
    names = [shortened(session.layers[index].name, _NAME_WIDTH) for index in rows]
    heads, cells = zip(*columns, strict=True)
    return table(title, ["layer", *heads], zip(names, *cells, strict=True))


def _numbers(values: Values, rows: Sequence[int]) -> list[str]:
    return [number(values[index]) if index < len(values) else MISSING for index in rows]


def _column(
    measure: Measure, session: Session, snapshot: Snapshot, rows: Sequence[int]
) -> Sequence[Cell]:
    values = measure.values(session, snapshot)
    return [measure.text(values[index]) for index in rows]


def _expansion(title: str, session: Session, snapshot: Snapshot, rows: Sequence[int]) -> Group:
    columns = {m.label: _column(m, session, snapshot, rows) for m in in_group("expansion")}
    chi, error = (MEASURES[key].values(session, snapshot) for key in ("chi", "chi_error"))
    columns[MEASURES["chi_error"].label] = [_relative_error(chi[i], error[i]) for i in rows]
    fault = range_fault(session, snapshot)
    remark = [Text(f"{fault}.", style="yellow")] if fault else []
    return Group(_by_layer(title, session, rows, columns.items()), *remark)


def _relative_error(chi: float | None, error: float | None) -> str:
    return percent(error / chi) if chi and error is not None else MISSING


def _other_measures(
    session: Session, shown: dict[str, Snapshot], rows: Sequence[int]
) -> Iterator[Table]:
    """The directions and the general measures, with the start and the end side by side."""
    general = present(session, "general")
    by_layer = [measure for measure in general if measure.per_layer]
    parts = [("Directions", present(session, "directions"))]
    parts += [("Measures", by_layer[i : i + _ACROSS]) for i in range(0, len(by_layer), _ACROSS)]
    for title, measures in parts:
        columns = [
            (_head(measure, moment), _column(measure, session, snapshot, rows))
            for measure in measures
            for moment, snapshot in shown.items()
        ]
        if columns:
            yield _by_layer(title, session, rows, columns)
    if whole := [measure for measure in general if not measure.per_layer]:
        cells = ([m.name, *(m.text(m.value(session, s)) for s in shown.values())] for m in whole)
        yield table("The whole network", ["", *shown], cells)


def _head(measure: Measure, moment: str) -> str:
    return f"\n{moment}" if moment == "end" else f"{measure.label}\n{moment}".rstrip()


def _spectrum(shown: dict[str, Snapshot]) -> Table:
    count = max(len(snapshot.singular_values) for snapshot in shown.values())
    ranks = sorted({*range(min(count, 3)), count // 2, count - 1})
    rows = (
        [moment, *_numbers(snapshot.singular_values, ranks), number(snapshot.effective_rank)]
        for moment, snapshot in shown.items()
    )
    heads = ["", *(f"s{rank + 1}" for rank in ranks), "effective rank"]
    return table("Singular values of the logits' Jacobian", heads, rows)


def _start(session: Session, first: Snapshot, rows: Sequence[int]) -> Table:
    theory = session.theory or Theory(note="")
    columns: dict[str, Sequence[Cell]] = {
        "scale": _numbers(list(session.scales), rows),
        "chi per unit": _numbers(chi_per_unit(session, first), rows),
        "chi, theory": _numbers(theory.chi, rows),
        "q": _numbers(first.q, rows),
        "q, theory": _numbers(theory.q, rows),
    }
    beside = {"the scales of the critical start": session.scales, "mean-field theory": theory.chi}
    parts = [name for name, values in beside.items() if values]
    return _by_layer(f"The start beside {' and '.join(parts)}", session, rows, columns.items())


def theory_summary(theory: Theory) -> str:
    """What mean-field theory predicts far from the input, or why it does not apply."""
    facts = [
        f"{name} {number(value)}"
        for name, value in (
            ("chi", theory.chi_star),
            ("q*", theory.q_star),
            ("correlation depth", theory.correlation_depth),
        )
        if value is not None
    ]
    sentences = [f"Theory far from the input: {', '.join(facts)}."] if facts else []
    if theory.trainable_depth is not None:
        depth = number(theory.trainable_depth, 2)
        sentences.append(f"Such a network should train to a depth of about {depth}.")
    return " ".join([*sentences, printable(theory.note)]).strip()


def _fan(fan: Fan) -> Table:
    depth = max(map(len, fan.q), default=0)
    layers = spread_out(depth, 5)
    rows = (
        [f"{alpha:g}", *_numbers(q, layers)] for alpha, q in zip(fan.alphas, fan.q, strict=False)
    )
    heads = ["alpha", *(str(index + 1) for index in layers)]
    return table("q by layer, with the weights rescaled to sigma_w2 = 2 alpha", heads, rows)


def _notes(session: Session) -> list[Text]:
    notes = "\n".join(f"Note: {printable(note)}" for note in session.notes)
    return [Text(notes)] if notes else []


def _readout(session: Session, snapshot: Snapshot) -> Iterator[RenderableType]:
    course = Course.up_to(session, snapshot)
    verdict = phase_text(headline(session, snapshot), phase_word(course))
    yield Text.assemble("Verdict: " if course.verdict.phase else "", verdict, style="bold")
    paragraphs, command = readout(session, snapshot)
    yield from map(Text, paragraphs)
    if command:
        yield _Command(command)


class _Command:
    """A command on one line however long it is, so that it can be pasted whole."""

    def __init__(self, command: str) -> None:
        self.command = command

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Segment(f"    {self.command}\n")
