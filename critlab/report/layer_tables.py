"""A session's measures as tables that fit 80 columns."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from critlab.formatting import MISSING, counted, number, printable, shortened
from critlab.report.health import layer_index, measure_behind
from critlab.report.layout import Cell, spread_out, styled, table
from critlab.session.measures import MEASURES, Measure, present, score_measure
from critlab.session.records import Fan, Session, Snapshot, Theory, Values, Verdict

_NAME_WIDTH = 18
_ACROSS = 6  # columns of numbers in one table

Moments = dict[str, Snapshot]  # "start" and "end", or one snapshot under ""


def rows_to_show(session: Session, snapshot: Snapshot, verdict: Verdict, most: int) -> list[int]:
    """About `most` layers, always with those that the verdict names."""
    keep = [verdict.worst_layer, *(layer_index(session, f) for f in verdict.findings)]
    if fault := snapshot.range_fault:
        keep += [fault.layer - 1, fault.layer]
    # Past a range fault every row is empty: the first of them says so.
    values = snapshot.chi or snapshot.q  # a sharded model has no chi
    measured = max((i for i, value in enumerate(values) if value is not None), default=0)
    return spread_out(min(len(session.layers), measured + 2), most, keep)


def brief_table(
    session: Session, snapshot: Snapshot, verdict: Verdict, rows: Sequence[int]
) -> Table:
    """The main measures, then those in which the findings can be seen, as far as they fit."""
    main = [MEASURES[key] for key in ("chi_per_unit", "net_product", "net_gain", "participation")]
    light = [] if snapshot.chi else [MEASURES[key] for key in ("dead", "weight", "update")]
    behind = filter(None, map(measure_behind, verdict.findings))
    wanted = dict.fromkeys([*main, *behind, MEASURES["surviving"], MEASURES["q"], *light])
    measures = [measure for measure in wanted if measure.is_in(session, [snapshot])]
    columns = [(m.label, _column(m, session, snapshot, rows)) for m in measures]
    if session.scales:
        columns.insert(0, ("scale", _numbers(list(session.scales), rows)))
    return _by_layer(_moment(session, snapshot), session, rows, columns[:_ACROSS], verdict)


def full_tables(
    session: Session, moments: Moments, rows: Sequence[int]
) -> Iterator[RenderableType]:
    for snapshot in moments.values():
        columns = [
            (m.label, _column(m, session, snapshot, rows)) for m in present(session, "expansion")
        ]
        yield _by_layer(_moment(session, snapshot), session, rows, columns)
    titles = {
        "raw": "Raw, with widening counted",
        "directions": "Directions",
        "general": "Measures",
    }
    for group in ("raw", "directions", "general"):
        by_layer = [measure for measure in present(session, group) if measure.per_layer]
        yield from _side_by_side(titles[group], session, by_layer, moments, rows)
    if whole := [measure for measure in present(session, "general") if not measure.per_layer]:
        cells = ([m.name, *(m.text(m.value(session, s)) for s in moments.values())] for m in whole)
        yield table("The whole network", ["", *moments], cells)
    if any(snapshot.singular_values for snapshot in moments.values()):
        yield _spectrum(moments)
    if session.scales or (session.theory and session.theory.chi):
        yield _start(session, rows)
    if session.theory:
        yield Text(theory_summary(session.theory))


def _moment(session: Session, snapshot: Snapshot) -> str:
    if snapshot.epoch:
        moment = f"After {counted(round(snapshot.epoch, 2), 'epoch')}"
    else:
        moment = f"At step {snapshot.step:,}" if snapshot.step else "At the start"
    measure = score_measure(session)
    score = measure.value(session, snapshot)
    scores = [f"{measure.label} {measure.text(score)}"] if score is not None else []
    scores += [f"loss {number(snapshot.loss)}"] if snapshot.loss is not None else []
    return f"{moment}: {', '.join(scores)}" if scores else moment


def _by_layer(
    title: str,
    session: Session,
    rows: Sequence[int],
    columns: Sequence[tuple[str, Sequence[Cell]]],
    verdict: Verdict | None = None,
) -> Table:
    """A layer that the verdict names is in the colour of its worst finding."""
    severities = {f.layer: f.severity for f in reversed(verdict.findings if verdict else [])}
    names = [session.layers[index].name for index in rows]
    labels = [styled(shortened(name, _NAME_WIDTH), severities.get(name, "plain")) for name in names]
    heads = ["layer", *(head for head, _ in columns)]
    return table(title, heads, zip(labels, *(cells for _, cells in columns), strict=True))


def _numbers(values: Values, rows: Iterable[int]) -> list[str]:
    return [number(values[index]) if index < len(values) else MISSING for index in rows]


def _column(
    measure: Measure, session: Session, snapshot: Snapshot, rows: Sequence[int]
) -> list[str]:
    values = measure.values(session, snapshot)
    return [measure.text(values[index]) for index in rows]


def _side_by_side(
    title: str, session: Session, measures: list[Measure], moments: Moments, rows: Sequence[int]
) -> Iterator[Table]:
    """Each measure's start beside its end, in as many tables as that takes."""
    across = _ACROSS // len(moments)
    for first in range(0, len(measures), across):
        columns = [
            (_head(measure, moment), _column(measure, session, snapshot, rows))
            for measure in measures[first : first + across]
            for moment, snapshot in moments.items()
            if measure.is_in(session, [snapshot])
        ]
        yield _by_layer(title, session, rows, columns)


def _head(measure: Measure, moment: str) -> str:
    """The label is broken at its spaces, so that the column is no wider than it must be."""
    return "\n".join([*measure.label.split(), moment]).rstrip()


def _spectrum(moments: Moments) -> Table:
    count = max(len(snapshot.singular_values) for snapshot in moments.values())
    ranks = sorted({*range(min(count, 3)), count // 2, count - 1})
    rows = (
        [moment, *_numbers(snapshot.singular_values, ranks), number(snapshot.effective_rank)]
        for moment, snapshot in moments.items()
    )
    heads = ["", *(f"s{rank + 1}" for rank in ranks), "effective rank"]
    return table("Singular values of the outputs' Jacobian", heads, rows)


def _start(session: Session, rows: Sequence[int]) -> Table:
    columns = [("scale", _numbers(list(session.scales), rows))]
    for measure in MEASURES.values():
        if predicted := measure.predicted(session):
            columns.append((measure.label, _column(measure, session, session.snapshots[0], rows)))
            columns.append(("theory", _numbers(predicted, rows)))
    title = "The start beside mean-field theory" if columns[1:] else "The scales of the start"
    return _by_layer(title, session, rows, columns)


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


def fan_table(fan: Fan) -> Table:
    depth = max(map(len, fan.q), default=0)
    layers = spread_out(depth, 5)
    rows = (
        [f"{alpha:g}", *_numbers(q, layers)] for alpha, q in zip(fan.alphas, fan.q, strict=False)
    )
    heads = ["alpha", *(str(index + 1) for index in layers)]
    return table("q by layer, with the weights rescaled to sigma_w2 = 2 alpha", heads, rows)
