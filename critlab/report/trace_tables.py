"""The course of a run as printed tables: its alerts and its traces."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from critlab.formatting import MISSING, number, shortened
from critlab.report.layout import severity_heading, table
from critlab.report.readout import alert_title
from critlab.report.traces import merged, trace_names, value_text
from critlab.session.records import Alert, Session

TRACE_HEADS = ("scalar", "first", "last", "lowest", "highest", "not finite")

_BRIEF_ALERTS, _BRIEF_TRACES = 6, 4
_NAME_WIDTH = 24


def course_parts(session: Session, verbose: bool) -> Iterator[RenderableType]:
    """Briefly, only what the findings and the paragraph do not tell."""
    alerts, names = session.alerts, trace_names(session)
    has_news = any(alert.step > session.snapshots[0].step for alert in alerts)
    if has_news or (alerts and verbose):
        yield _alerts(alerts, len(alerts) if verbose else _BRIEF_ALERTS)
    if names and (verbose or has_news or not session.is_run):
        yield _traces(session, names, len(names) if verbose else _BRIEF_TRACES)


def _alerts(alerts: list[Alert], most: int) -> Group:
    """The first tell the cause, and the last how it ended."""
    digits = len(f"{alerts[-1].step:,}")
    lines = [
        Text.assemble(
            f"step {alert.step:{digits},}  ",
            "" if alert.passed else severity_heading(alert.finding.severity),
            alert_title(alert),
        )
        for alert in alerts
    ]
    if (left_out := len(lines) - most) > 1:
        lines[most // 2 : -(most // 2)] = [Text(f"... {left_out:,} more", style="dim")]
    return Group(Text("Alerts", style="bold"), *lines)


def _traces(session: Session, names: list[str], most: int) -> RenderableType:
    title = "Traces" if len(names) <= most else f"Traces, {most} of {len(names)}"
    rows = (trace_row(session, name, _NAME_WIDTH) for name in names[:most])
    return table(title, TRACE_HEADS, rows)


def trace_row(session: Session, name: str, width: int) -> list[str]:
    trace = session.traces[name]
    whole = merged(trace)
    ends = [value_text(trace[0]), value_text(trace[-1]), number(whole.low), number(whole.high)]
    return [shortened(name, width), *ends, f"{whole.not_finite:,}" if whole.not_finite else MISSING]
