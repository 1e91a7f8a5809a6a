"""What to say during training: each warning or fault once, and again only to take it back."""

from collections.abc import Sequence

from critlab.formatting import printable
from critlab.session.records import Alert, Finding

_QUIET_STEPS = 10


def standing(alerts: Sequence[Alert]) -> dict[str, Alert]:
    """Those that have not been taken back, by their finding's code."""
    latest = {alert.finding.code: alert for alert in alerts}
    return {code: alert for code, alert in latest.items() if not alert.passed}


def news(alerts: Sequence[Alert], findings: Sequence[Finding], step: int) -> list[Alert]:
    """What the `findings` at `step` add to the `alerts` so far.

    A warning that becomes a fault is news. The more often a finding has come back, the longer it
    stands before it is taken back, so that one on the edge of its limit does not fill the log.
    """
    said, new = standing(alerts), []
    found = {finding.code: finding for finding in findings if finding.severity != "note"}
    for code, finding in found.items():
        earlier = said[code].finding.severity if code in said else None
        if earlier not in ("fault", finding.severity):
            new.append(Alert(step=step, finding=finding))
    # While anything is wrong, one that is gone may only be hidden behind it.
    if not any(finding.severity == "fault" for finding in found.values()):
        for code, alert in said.items():
            returns = sum(each.passed and each.finding.code == code for each in alerts)
            if code not in found and step - alert.step >= _QUIET_STEPS * (4**returns - 1):
                new.append(Alert(step=step, finding=alert.finding, passed=True))
    return new


def line(alert: Alert) -> str:
    finding = alert.finding
    where = f" in {finding.layer}" if finding.layer else ""
    start = f"step {alert.step:,}: "
    if alert.passed:
        return printable(f"{start}{finding.code}{where} has passed.")
    remedy = f"{finding.remedy} {finding.command or ''}".strip()
    return printable(
        f"{start}{finding.severity} {finding.code}{where}. {finding.evidence} {remedy}"
    )
