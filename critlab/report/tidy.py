"""Sessions, sweeps and comparisons as tidy tables: one observation a row, one variable a column."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO

from msgspec.structs import asdict

from critlab.errors import InputError
from critlab.report.comparison import Comparison
from critlab.report.health import codes, current_phase, final_snapshot, verdict_by
from critlab.report.traces import final_loss, trace_names
from critlab.session.measures import MEASURES, Measure, summarised
from critlab.session.records import (
    Finding,
    Session,
    Snapshot,
    Values,
    Verdict,
    recorded,
    recorded_list,
)
from critlab.session.traces import last_step
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.outcome import Outcome
from critlab.sweeps.summary import metrics_in

if TYPE_CHECKING:
    import pandas as pd

Record = dict[str, object]
Source = Session | SweepFeed | Comparison
_Table = Callable[[Any], Iterator[Record]]

# Tables for which no rows are a result, with their columns.
_MAY_BE_EMPTY = {
    "findings": Finding.__struct_fields__,
    "alerts": ("said_at", "passed", *Finding.__struct_fields__),
}

_TOP_SINGULAR_VALUES = 10


def write_table(source: Source, name: str | None, file: BinaryIO) -> None:
    """As UTF-8 with a header. A missing value is left empty."""
    columns, rows = _table(source, name)
    text = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="")
    writer = csv.writer(text)
    writer.writerows(
        [_inert(c) if type(c) is str else c for c in row] for row in chain([columns], rows)
    )
    text.detach()


def to_frame(source: Source, name: str | None = None) -> "pd.DataFrame":
    """The same table for pandas. A missing value is NaN."""
    import pandas as pd

    columns, rows = _table(source, name)
    frame = pd.DataFrame(map(tuple, rows), columns=columns)
    empty = frame.columns[frame.isna().all()] if len(frame) else []
    return frame.astype(dict.fromkeys(empty, float))


def _table(source: Source, name: str | None) -> tuple[list[str], Iterator[Iterable[object]]]:
    tables = _TABLES[next(kind for kind in _TABLES if isinstance(source, kind))]
    name = next(iter(tables)) if name is None else name
    if name not in tables:
        raise InputError(f"The table must be one of {', '.join(tables)} here, not {name!r}.")
    records = tables[name](source)
    if isinstance(source, Comparison):  # its sessions may have different measures
        listed = list(records)
        blank = dict.fromkeys(column for record in listed for column in record)
        records = (blank | record for record in listed)
    if (first := next(records, None)) is not None:
        return list(first), (record.values() for record in chain([first], records))
    if name not in _MAY_BE_EMPTY:
        raise InputError(f"Nothing was recorded for the table {name}.")
    return list(_MAY_BE_EMPTY[name]), iter([])


def _inert(cell: str) -> str:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    if cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + cell
    return cell


def _when(snapshot: Snapshot) -> Record:
    return {"step": snapshot.step, "epoch": snapshot.epoch, "seconds": snapshot.seconds}


def _health(verdict: Verdict) -> Record:
    return {"health": verdict.health, "findings": codes(verdict.findings)}


def _findings(session: Session) -> Iterator[Record]:
    return map(asdict, session.verdict.findings)


def _layers(session: Session) -> Iterator[Record]:
    """A row for each layer at each snapshot. Measures of the whole network repeat down it."""
    snapshots = session.snapshots
    measures = [m for m in MEASURES.values() if m.has_column(session, snapshots)]
    top = min(_TOP_SINGULAR_VALUES, max((len(s.singular_values) for s in snapshots), default=0))
    for snapshot in snapshots:
        columns = {m.key: _values(m, session, snapshot) for m in measures if m.per_layer}
        columns |= _start_columns(session, snapshot)
        whole = {m.key: _values(m, session, snapshot)[0] for m in measures if not m.per_layer}
        spectrum = [*snapshot.singular_values, *[None] * top]
        whole |= {f"s{index + 1}": spectrum[index] for index in range(top)}
        when, health = _when(snapshot), _health(verdict_by(session, snapshot.step))
        for index, layer in enumerate(session.layers):
            yield {
                **when,
                "layer": index + 1,
                "name": layer.name,
                "n_in": layer.n_in,
                "n_out": layer.n_out,
                **{name: values[index] if values else None for name, values in columns.items()},
                **whole,
                **health,
            }


def _values(measure: Measure, session: Session, snapshot: Snapshot) -> Values:
    values = measure.values(session, snapshot)
    return recorded_list(values) if measure.derive else values


def _start_columns(session: Session, snapshot: Snapshot) -> dict[str, Values]:
    columns: dict[str, Values] = {}
    at_start = snapshot is session.snapshots[0]
    if session.theory and session.theory.chi:
        columns["theory_chi_per_unit"] = session.theory.chi if at_start else []
        columns["theory_q"] = session.theory.q if at_start else []
    if session.scales:
        columns["start_scale"] = list(session.scales) if at_start else []
    return columns


def _spectrum(session: Session) -> Iterator[Record]:
    for snapshot in session.snapshots:
        for index, value in enumerate(snapshot.singular_values):
            yield _when(snapshot) | {"index": index + 1, "singular_value": value}


def _fan(session: Session) -> Iterator[Record]:
    if fan := session.fan:
        for alpha, curve in zip(fan.alphas, fan.q, strict=True):
            for index, (layer, q) in enumerate(zip(session.layers, curve, strict=True)):
                yield {"alpha": alpha, "layer": index + 1, "name": layer.name, "q": q}


def _traces(session: Session) -> Iterator[Record]:
    for name in trace_names(session):
        for each in session.traces[name]:
            yield {
                "name": name,
                "first_step": each.first,
                "last_step": each.last,
                "mean": recorded(each.mean),
                "low": recorded(each.low),
                "high": recorded(each.high),
                "finite": each.count,
                "not_finite": each.not_finite,
            }


def _alerts(session: Session) -> Iterator[Record]:
    for alert in session.alerts:
        yield {"said_at": alert.step, "passed": alert.passed, **asdict(alert.finding)}


def _of_run(feed: SweepFeed, outcome: Outcome, results: Record) -> Record:
    """An option may have a result's name, as `loss` and `rank` often do."""
    settings = feed.sweep.settings(outcome.run.point).items()
    which = {f"config.{name}" if name in results else name: value for name, value in settings}
    return {**which, "seed": outcome.run.seed, **results}


def _runs(feed: SweepFeed) -> Iterator[Record]:
    keys = metrics_in(feed.outcomes)
    scalars = dict.fromkeys(name for outcome in feed.outcomes for name in outcome.scalars)
    for outcome in feed.outcomes:
        results = {
            "status": outcome.state,
            **_health(outcome.verdict),
            "phase": outcome.verdict.phase,
            "rank": outcome.verdict.rank,
            **{key: outcome.latest(key) for key in keys},
            **{f"trace:{name}": outcome.scalars.get(name) for name in scalars},
            "seconds": outcome.seconds,
            "file": outcome.run.file,
        }
        yield _of_run(feed, outcome, results)


def _findings_of_runs(feed: SweepFeed) -> Iterator[Record]:
    for outcome in feed.outcomes:
        for finding in outcome.verdict.findings:
            yield _of_run(feed, outcome, {**asdict(finding), "file": outcome.run.file})


def _curves(feed: SweepFeed) -> Iterator[Record]:
    keys = metrics_in(feed.outcomes)
    for outcome in feed.outcomes:
        for step, epoch, values in outcome.history:
            results: Record = {"epoch": epoch, **{key: values[key] for key in keys}, "step": step}
            yield _of_run(feed, outcome, results)


def _final(session: Session) -> Iterator[Record]:
    last, verdict = final_snapshot(session), session.verdict
    measures = (m for m in summarised() if m.is_standard or m.is_in(session, [last]))
    yield {
        "status": session.status,
        "step": last_step(session),
        **_health(verdict),
        "phase": current_phase(session),
        "rank": verdict.rank,
        "train_loss": recorded(final_loss(session)),
        **{measure.key: recorded(measure.value(session, last)) for measure in measures},
        "seconds": session.snapshots[-1].seconds,
    }


def _of_each(table: _Table) -> _Table:
    """A session's table for all in a comparison, after the options that differ."""

    def stacked(comparison: Comparison) -> Iterator[Record]:
        each = zip(comparison.names, comparison.sessions, comparison.places, strict=True)
        rows = [
            ({"session": name, "group": comparison.groups[place].label}, list(table(session)))
            for name, session, place in each
        ]
        taken = {"session", "group", *(key for _, own in rows for row in own[:1] for key in row)}
        for (which, records), options in zip(rows, comparison.values(), strict=True):
            which |= {f"config.{k}" if k in taken else k: v for k, v in options.items()}
            yield from (which | record for record in records)

    return stacked


_OF_A_SESSION: dict[str, _Table] = {
    "layers": _layers,
    "findings": _findings,
    "alerts": _alerts,
    "traces": _traces,
    "spectrum": _spectrum,
    "fan": _fan,
}
# The first of each is the default.
_TABLES: dict[type, dict[str, _Table]] = {
    Session: _OF_A_SESSION,
    SweepFeed: {"runs": _runs, "findings": _findings_of_runs, "curves": _curves},
    Comparison: {
        name: _of_each(table) for name, table in ({"runs": _final} | _OF_A_SESSION).items()
    },
}
