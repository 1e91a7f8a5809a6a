"""A comparison as it is printed: how each session, or each group of seeds, came out."""

from collections import Counter
from collections.abc import Iterable

from rich.console import Group as Parts
from rich.text import Text

from critlab.formatting import MISSING, counted, duration, printable
from critlab.report.comparison import Comparison, Group
from critlab.report.health import current_phase, final_snapshot, verdict_at, verdict_by
from critlab.report.layout import Cell, styled, table
from critlab.report.traces import NOT_FINITE, final_loss
from critlab.session.measures import MEASURES, Measure, summarised
from critlab.session.traces import LOSS, last_step
from critlab.sweeps.summary import spread

OVER_SEEDS = "Figures are the mean over the seeds that finished, above their range."

_PER_TABLE, _GROUPS_PER_TABLE = 5, 3
_WITH_RANGE = ("net_gain", "accuracy", "r2", "loss")

Rows = list[list[Cell]]


def comparison_report(comparison: Comparison) -> Parts:
    """What `compare --batch` prints."""
    groups, outcomes, options = comparison.groups, outcome_rows(comparison), option_rows(comparison)
    parts: list[Text | Parts] = [
        Text(f"{index}: {group.label}{_seeds(group) if comparison.has_seeds else ''}")
        for index, group in enumerate(groups, start=1)
    ]
    across = _GROUPS_PER_TABLE if comparison.has_seeds else _PER_TABLE
    for start in range(1, len(groups) + 1, across):
        columns = range(start, min(start + across, len(groups) + 1))
        for title, rows in (("Outcome", outcomes), ("Options that differ", options)):
            if picked := [[row[0], *(row[column] for column in columns)] for row in rows]:
                parts.append(Parts(Text(), table(title, ["", *map(str, columns)], picked)))
    if not options:
        parts.append(Text(f"\n{comparison.what_differs()}"))
    if comparison.has_seeds:
        parts.append(Text(f"\n{OVER_SEEDS}\n--each lists every session.", style="dim"))
    return Parts(*parts)


def _seeds(group: Group) -> str:
    return f" ({counted(len(group.sessions), 'seed')})"


def option_rows(comparison: Comparison) -> Rows:
    return [[name, *values] for name, values in comparison.options.items()]


def outcome_rows(comparison: Comparison) -> Rows:
    """A name, and a cell for each group."""
    outcomes = [_outcome(group) for group in comparison.groups]
    rows: Rows = [[name, *(outcome[name] for outcome in outcomes)] for name in outcomes[0]]
    return [row for row in rows if any(str(cell) != MISSING for cell in row[1:])]


def _outcome(group: Group) -> dict[str, Cell]:
    measured = [session for session in group.sessions if session.snapshots]
    starts = [verdict_by(session, session.snapshots[0].step) for session in measured]
    ends = [verdict_at(session, final_snapshot(session)) for session in measured]
    findings = [finding for end in ends for finding in end.findings]
    severities = {printable(finding.code): finding.severity for finding in findings}
    alerts = [session.alerts[0].step for session in measured if session.alerts]
    stale = [step for s in group.counted if (step := final_snapshot(s).step) < last_step(s)]
    times = [session.snapshots[-1].seconds for session in group.counted]

    def tally(words: Iterable[str | None]) -> Cell:
        counts = Counter(filter(None, words))
        lines = (
            styled(
                f"{count} {word}" if len(group.sessions) > 1 else word, severities.get(word, word)
            )
            for word, count in counts.most_common()
        )
        return Text("\n").join(lines) or MISSING

    def at_the_end(measure: Measure) -> Cell:
        values = (measure.value(session, final_snapshot(session)) for session in group.counted)
        return _over_seeds(measure, values, measure.key in _WITH_RANGE)

    losses = [final_loss(session) for session in group.counted if LOSS in session.traces]
    is_nan = losses and all(loss is None for loss in losses)
    return {
        "status": tally(session.status for session in group.sessions),
        "health": tally(end.health for end in ends),
        "findings": tally(printable(finding.code) for finding in findings),
        "first alert": f"step {min(alerts):,}" if alerts else MISSING,
        "health at start": tally(start.health for start in starts),
        "phase at start": tally(start.phase for start in starts),
        "phase": tally(map(current_phase, measured)),
        "rank": tally(end.rank for end in ends),
        "training loss": NOT_FINITE if is_nan else _over_seeds(MEASURES["loss"], losses, True),
        "last measured": f"step {min(stale):,}" if stale else MISSING,
        "net gain at start": _over_seeds(MEASURES["net_gain"], (s.net_gain for s in starts), False),
        **{measure.summary_label: at_the_end(measure) for measure in summarised()},
        "time": duration(sum(times) / len(times) if any(times) else None),
    }


def _over_seeds(measure: Measure, values: Iterable[float | None], with_range: bool) -> Cell:
    if (found := spread(values, measure.key)) is None:
        return MISSING
    if not with_range or found.count == 1:
        return measure.text(found.mean)
    extent = f"\n{measure.text(found.low)} to {measure.text(found.high)}"
    return Text.assemble(measure.text(found.mean), (extent, "dim"))
