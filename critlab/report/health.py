"""Health and findings in a few words, the same in every list and table."""

from bisect import bisect_right
from collections.abc import Iterable

from msgspec.structs import replace

from critlab.diagnose.verdict import health_at, judge, last_usable
from critlab.formatting import MISSING, printable
from critlab.session.measures import MEASURES, Measure
from critlab.session.records import Alert, Finding, Health, Phase, Session, Snapshot, Verdict

# The measure in which each finding can be seen, where that is not the gain.
_SEEN_IN = {
    "inputs_merge": "cosine",
    "inputs_scatter": "cka",
    "dead_units": "dead",
    "saturation": "saturated",
    "cut_gradient": "gradient",
    "attention_logits": "attention_logit",
    "rate_too_high": "update",
    "rate_too_low": "update",
}
RISING: tuple[Health | None, ...] = (None, "healthy", "doubtful", "failing")
SEVERITY_HEALTH: dict[str, Health] = {"fault": "failing", "warning": "doubtful", "note": "healthy"}


def verdict_at(session: Session, snapshot: Snapshot) -> Verdict:
    """From the last usable snapshot on it is the stored verdict, which lists and JSON show."""
    last = last_usable(session)
    is_final = last is None or snapshot.step >= last.step
    return session.verdict if is_final and session.verdict.health else judge(session, snapshot)


def final_snapshot(session: Session) -> Snapshot:
    return last_usable(session) or session.snapshots[-1]


def index_by(session: Session, step: int) -> int:
    """Of the latest snapshot by that step, or else the first."""
    return max(bisect_right(session.snapshots, step, key=lambda each: each.step) - 1, 0)


def verdict_by(session: Session, step: int) -> Verdict:
    """As it stood at any step: that of the snapshot before, and the alerts that stood."""
    if _is_final(session, step):
        return session.verdict
    known, snapshot = _known_by(session, step)
    verdict = judge(known, snapshot)
    if not (said := _latest_alerts(session, snapshot, step)):
        return verdict
    findings = {finding.code: finding for finding in verdict.findings}
    for code, alert in said.items():
        found = findings.get(code)
        if alert.passed:
            findings.pop(code, None)
        elif alert.step > snapshot.step or not found or found.severity == "note":
            findings[code] = alert.finding
    ranked = sorted(
        findings.values(), key=lambda finding: [*SEVERITY_HEALTH].index(finding.severity)
    )
    health = SEVERITY_HEALTH[ranked[0].severity if ranked else "note"]
    latest = max(snapshot.step, *(alert.step for alert in said.values()))
    return replace(verdict, step=latest, health=health, findings=ranked)


def health_by(session: Session, step: int) -> Health | None:
    """`verdict_by(session, step).health`, mostly without the work of saying why."""
    known, snapshot = _known_by(session, step)
    if _is_final(session, step) or _latest_alerts(session, snapshot, step):
        return verdict_by(session, step).health
    return health_at(known, snapshot)


def _is_final(session: Session, step: int) -> bool:
    since = session.verdict.step
    return bool(session.verdict.health) and step >= (since or session.snapshots[-1].step)


def _known_by(session: Session, step: int) -> tuple[Session, Snapshot]:
    """The last usable snapshot is judged with all that followed it, unless that is cut off."""
    index, last = index_by(session, step), last_usable(session)
    snapshot = session.snapshots[index]
    if snapshot is last and step < (session.verdict.step or 0):
        earlier = session.snapshots[: index + 1]
        session = replace(session, snapshots=earlier, light_reading=None, status="running")
    return session, snapshot


def _latest_alerts(session: Session, snapshot: Snapshot, step: int) -> dict[str, Alert]:
    """By code: those that stood at `step`, and those taken back since the snapshot."""
    latest = {alert.finding.code: alert for alert in session.alerts if alert.step <= step}
    return {code: a for code, a in latest.items() if not a.passed or a.step > snapshot.step}


def alert_health(alert: Alert) -> Health:
    """Whose sign and colour it is shown in."""
    return "healthy" if alert.passed else SEVERITY_HEALTH[alert.finding.severity]


def is_outdated(snapshot: Snapshot, verdict: Verdict) -> bool:
    """Whether trouble was found after the snapshot, whose phase would then falsely reassure."""
    return (verdict.step or 0) > snapshot.step and bool(problems(verdict))


def current_phase(session: Session) -> Phase | None:
    last = last_usable(session)
    return None if last and is_outdated(last, session.verdict) else session.verdict.phase


def problems(verdict: Verdict) -> list[Finding]:
    """The findings that count against health."""
    return [finding for finding in verdict.findings if finding.severity != "note"]


def codes(findings: Iterable[Finding]) -> str:
    return printable(" ".join(finding.code for finding in findings))


def top_code(verdict: Verdict) -> str:
    """The first finding, and how many follow: 'vanishing +2'."""
    first, others = verdict.findings[:1], len(verdict.findings) - 1
    return f"{codes(first)} +{others}" if others > 0 else codes(first) or MISSING


def layer_index(session: Session, finding: Finding) -> int | None:
    return next((i for i, layer in enumerate(session.layers) if layer.name == finding.layer), None)


def measure_behind(finding: Finding) -> Measure | None:
    return MEASURES.get(_SEEN_IN.get(finding.code, ""))
