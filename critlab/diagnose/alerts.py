"""Alerts: which of them stand, and how one reads in a log."""

from collections.abc import Sequence

from critlab.formatting import printable
from critlab.session.records import Alert


def standing(alerts: Sequence[Alert]) -> dict[str, Alert]:
    """Those that have not been taken back, by their finding's code."""
    latest = {alert.finding.code: alert for alert in alerts}
    return {code: alert for code, alert in latest.items() if not alert.passed}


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
