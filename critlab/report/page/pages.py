"""The page of a session, of a comparison, and of a sweep."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from rich.text import Text

from critlab.config import command_line
from critlab.diagnose.remedies import run_config
from critlab.formatting import MISSING, counted, duration, listed, option_value
from critlab.report import readout
from critlab.report.check import check_parts
from critlab.report.compare import OVER_SEEDS, option_rows, outcome_rows
from critlab.report.comparison import Comparison, idle_options
from critlab.report.health import final_snapshot, measure_behind, problems, verdict_at
from critlab.report.layer_tables import brief_table, full_tables, rows_to_show
from critlab.report.layout import severity_heading, styled
from critlab.report.page import parts
from critlab.report.page.markup import Child, document, from_rich, grid, pairs, section, tag
from critlab.report.sweep import points_table, problem_lines, seeds_counted, spelt
from critlab.report.tidy import Source
from critlab.report.trace_tables import TRACE_HEADS, trace_row
from critlab.report.traces import trace_names
from critlab.session.records import Session
from critlab.session.traces import last_step
from critlab.sweeps import summary
from critlab.sweeps.feed import SweepFeed

_BRIEF_ROWS, _MOST_LAYERS, _MOST_POINTS = 24, 100, 1000
_LONGEST_NAME, _MOST_VALUES = 80, 12
_OF_TRACES = "A band around a curve reaches from the lowest value to the highest in those steps."
_OF_SEEDS = "A line is the mean over the seeds, and a band or a bar their range."


def page(source: Source, name: str) -> bytes:
    if isinstance(source, Session):
        return _session(source, name)
    return _comparison(source) if isinstance(source, Comparison) else _sweep(source, name)


def _session(session: Session, name: str) -> bytes:
    last, steps = final_snapshot(session), last_step(session)
    verdict, seconds = verdict_at(session, last), session.snapshots[-1].seconds
    about = [
        *readout.describe(session),
        counted(steps, "step") if steps else "",
        duration(seconds) if seconds else "",
        session.status,
    ]
    facts = readout.facts(session, last, verdict)
    if (verdict.step or 0) < steps:
        facts.insert(0, readout.age(verdict, steps))
    header = parts.header(name, about, parts.badge(verdict.health), " · ".join(filter(None, facts)))
    cards = [parts.card(each, readout.place(each)[1:-1]) for each in verdict.findings]
    words = filter(None, [session.message, readout.summary(session, last, verdict)])
    checked = check_parts(session.check, plot=False) if session.check else []
    findings = parts.findings(
        cards,
        bool(verdict.health),
        *(element for part in checked for element in from_rich(part)),
        *(tag("p", paragraph) for paragraph in words),
    )
    behind = filter(None, map(measure_behind, problems(verdict)))
    first = ["loss", *(measure.key.replace("_", "-") for measure in behind)]
    legend = [f"Plots by layer are of step {last.step:,}."] if steps else []
    legend += [_OF_TRACES] if session.traces else []
    plots = parts.plots(session, first, " ".join(legend))
    traces = [trace_row(session, each, _LONGEST_NAME) for each in trace_names(session)]
    sections = [
        findings,
        section("Alerts", _alerts(session)),
        plots,
        section("Layers", *_layers(session)),
        section("Traces", grid(TRACE_HEADS, traces) if traces else None),
        section("Options", *_options(session)),
    ]
    return document(name, header, sections)


def _alerts(session: Session) -> Element | None:
    """Those of the start are the findings over again."""
    if all(alert.step <= session.snapshots[0].step for alert in session.alerts):
        return None
    rows = (
        [
            f"{alert.step:,}",
            styled(readout.alert_title(alert), "healthy")
            if alert.passed
            else Text.assemble(
                severity_heading(alert.finding.severity), readout.alert_title(alert)
            ),
            MISSING if alert.passed else alert.finding.evidence,
        ]
        for alert in session.alerts
    )
    return grid(["step", "what was said", "evidence"], rows, labels=3)  # type: ignore[arg-type]


def _layers(session: Session) -> Iterator[Element]:
    first, last = session.snapshots[0], final_snapshot(session)
    verdict = verdict_at(session, last)
    few, many = (rows_to_show(session, last, verdict, n) for n in (_BRIEF_ROWS, _MOST_LAYERS))
    yield from from_rich(brief_table(session, last, verdict, few))
    if len(few) < len(session.layers):
        yield tag("p.muted", f"{len(few)} of {len(session.layers):,} layers are shown.")
    moments = {"start": first, "end": last} if last.step > first.step else {"": last}
    yield tag(
        "details",
        tag("summary", "Every measure"),
        *(tag("p", paragraph) for paragraph in readout.details(session, last, verdict)),
        *(element for part in full_tables(session, moments, many) for element in from_rich(part)),
    )


def _options(session: Session) -> Iterator[Child]:
    if config := run_config(session):
        yield tag("pre.command", command_line(config))
    idle = idle_options(session)
    yield pairs({name: value for name, value in session.config.items() if name not in idle})
    if session.environment:
        yield tag("h3", "Where it ran")
        yield pairs(session.environment)
    yield from (tag("p.muted", f"Note: {note}") for note in session.notes)


def _comparison(comparison: Comparison) -> bytes:
    groups, sessions = comparison.groups, comparison.sessions
    name = f"{counted(len(sessions), 'run')} compared"
    settings = counted(len(groups), "setting") if comparison.has_seeds else ""
    about = [settings, comparison.what_differs().rstrip(".")]
    header = parts.header(name, about, *parts.badges(session.verdict for session in sessions))
    runs = [(group.label, session.verdict) for group in groups for session in group.sessions]
    heads = ["", *(group.label for group in groups)]
    differing, shared = option_rows(comparison), pairs(comparison.shared())
    if comparison.has_seeds:
        differing.append(["sessions", *("\n".join(group.names) for group in groups)])
    sections = [
        parts.findings_of_runs(runs),
        parts.plots(comparison, legend=_OF_SEEDS if comparison.has_seeds else ""),
        section(
            "Outcome",
            grid(heads, outcome_rows(comparison)),
            tag("p.muted", OVER_SEEDS) if comparison.has_seeds else None,
        ),
        section(
            "Options",
            grid(heads, differing) if differing else None,
            *([] if shared is None else [tag("h3", "The same in all"), shared]),
        ),
    ]
    return document(name, header, sections)


def _some(values: Sequence[object]) -> str:
    texts = [option_value(value) for value in values]
    return ", ".join(texts) if len(texts) <= _MOST_VALUES else f"{listed(texts)} ({len(texts):,})"


def _sweep(feed: SweepFeed, name: str) -> bytes:
    sweep, rows = feed.sweep, summary.rows(feed.outcomes)
    about = [
        f"A sweep over {listed([axis.name for axis in sweep.axes]) or 'seeds'}",
        seeds_counted(sweep),
        *(f"{count:,} {state}" for state, count in feed.counts().most_common()),
    ]
    runs = [(spelt(sweep.settings(o.run.point)), o.verdict) for o in feed.outcomes if o.complete]
    header = parts.header(name, about, *parts.badges(verdict for _, verdict in runs))
    swept = {axis.name: _some(axis.values) for axis in sweep.axes}
    points = [*from_rich(points_table(feed, rows, _MOST_POINTS))]
    if len(rows) > _BRIEF_ROWS:
        thinned = ", thinned" if len(rows) > _MOST_POINTS else ""
        shown = f"The table of {len(rows):,} settings{thinned}"
        points = [tag("details", tag("summary", shown), *points)]
    sections = [
        parts.findings_of_runs(runs),
        parts.plots(feed, legend=_OF_SEEDS if sweep.seed_counts[1] > 1 else ""),
        section("Outcome", *points, *(tag("p", line) for line in problem_lines(feed))),
        section(
            "Options",
            pairs(swept | {"seeds": _some(sweep.seeds)} | sweep.options),
            *(tag("p.muted", f"Note: {note}") for note in sweep.notes),
        ),
    ]
    return document(name, header, sections)
