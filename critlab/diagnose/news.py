"""What to say during training: each warning or fault once, and again only to take it back."""

from critlab.diagnose.alerts import standing
from critlab.diagnose.progress import is_on_course
from critlab.diagnose.rates import rates_at
from critlab.diagnose.rules import RULES
from critlab.diagnose.verdict import latest_reading
from critlab.session.records import Alert, Finding, Session

_QUIET_STEPS = 25
_SHORTEST_DOUBT, _LONGEST_DOUBT = 45, 300  # steps, the latter in a warm-up


def news(session: Session) -> list[Alert]:
    """What the session's verdict adds to its alerts so far.

    A warning that becomes a fault is news. The more often a finding has come back, the longer it
    stands before it is taken back, so that one on the edge of its limit does not fill the log.
    """
    if not (reading := latest_reading(session)):
        return []
    said, step, new = standing(session.alerts), reading.step, []
    found = {each.code: each for each in session.verdict.findings if each.severity != "note"}
    for code, finding in found.items():
        earlier = said[code].finding.severity if code in said else None
        if earlier not in ("fault", finding.severity) and _is_worth_saying(finding, session, step):
            new.append(Alert(step=step, finding=finding))
    # While anything is wrong, one that is gone may only be hidden behind it.
    is_failing = any(finding.severity == "fault" for finding in found.values())
    if said and not is_failing and is_on_course(session, reading):
        for code, alert in said.items():
            returns = sum(each.passed and each.finding.code == code for each in session.alerts)
            if code not in found and step - alert.step >= _QUIET_STEPS * 4**returns:
                new.append(Alert(step=step, finding=alert.finding, passed=True))
    return new


def _is_worth_saying(finding: Finding, session: Session, step: int) -> bool:
    """A symptom adds nothing to its cause, except where a NaN began.

    A doubtful forecast goes either way, and the first steps soon tell which.
    """
    if finding.cause:
        return finding.code == "not_finite" and finding.layer is not None
    if finding.severity == "fault" or not RULES[finding.code].forecast:
        return True
    rates = rates_at(session, step)
    return step >= (_LONGEST_DOUBT if rates and rates.is_rising else _SHORTEST_DOUBT)
