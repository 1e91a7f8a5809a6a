"""From what the rules find to what is said: training has the last word, and causes come first."""

import re
from bisect import bisect_left

from critlab.diagnose import progress
from critlab.diagnose.alerts import standing
from critlab.diagnose.limits import Limits
from critlab.diagnose.remedies import Remedy, lower_rate
from critlab.diagnose.rules import RULES
from critlab.diagnose.rules.rule import NO_PROGRESS, Hit, Reading
from critlab.session.records import Finding, Session, Severity, Snapshot

_RANK: dict[Severity, int] = {"note": 0, "warning": 1, "fault": 2}
_ABSURD_LOSS = 10  # times a constant prediction's
_POSITION = {code: position for position, code in enumerate(RULES)}


def findings_at(session: Session, snapshot: Snapshot, limits: Limits) -> list[Finding]:
    hits, causes = weighed_hits(session, snapshot, limits)
    findings = []
    for code, hit in hits.items():
        # What training did has a remedy of its own, beside a lower rate.
        cause = None if hit.in_training and code != "not_finite" else causes.get(code)
        remedy = Remedy(f"Mend its cause: {RULES[cause].title.lower()}.") if cause else hit.remedy()
        findings.append(
            Finding(
                code=code,
                severity=hit.severity,
                layer=None if hit.layer is None else session.layers[hit.layer].name,
                step=_onset(Reading(session, snapshot, limits), code),
                evidence=hit.evidence,
                cause=cause,
                remedy=remedy.text,
                command=remedy.command,
            )
        )
    return findings


def weighed_hits(
    session: Session, snapshot: Snapshot, limits: Limits
) -> tuple[dict[str, Hit], dict[str, str]]:
    """The hits by code, in the order to say them, and the cause of each that is a symptom."""
    hits = _hits(Reading(session, snapshot, limits))
    diverged = progress.has_diverged(session, snapshot)
    if snapshot is session.snapshots[0] and not progress.has_learned(session, snapshot):
        return _causes_first(hits, {})
    if progress.has_learned(session, snapshot) and not diverged and "not_finite" not in hits:
        hits = _refuted(hits, progress.loss_fall(session, snapshot))
    if not hits and not diverged:
        return {}, {}
    start = _hits(Reading(session, session.snapshots[0], limits))
    early = snapshot.step < progress.patience(session)
    for code in hits.keys() - start.keys():
        hits[code] = _arisen_in_training(session, code, hits[code], early)
    # A bad start is the cause of a failure even if the steps have since wiped out its traces.
    is_ill = any(hit.severity != "note" for hit in hits.values())
    began_ill = is_ill and any(hit.severity == "fault" for hit in start.values())
    is_stuck = not progress.has_learned(session, snapshot) and (
        began_ill or "rate_too_high" in hits
    )
    if diverged or "stalled" in hits or is_stuck:
        hits |= {code: _as_at_start(hit, hits.get(code)) for code, hit in start.items()}
    return _causes_first(hits, start)


def _hits(reading: Reading) -> dict[str, Hit]:
    return {code: hit for code, rule in RULES.items() if (hit := rule.hit(reading))}


def _as_at_start(hit: Hit, now: Hit | None) -> Hit:
    """Its figures will stand beside those of a later snapshot."""
    if now and now.evidence == hit.evidence:
        return hit
    evidence = re.sub(r"^[A-Z][a-z]* ", lambda word: word[0].lower(), hit.evidence)
    return hit._replace(evidence=f"At the start, {evidence}")


def _refuted(hits: dict[str, Hit], loss_fall: float | None) -> dict[str, Hit]:
    """Of a network that has learned: forecasts go, and what is still wrong has not stopped it.

    Logits can rank the classes well and yet be so large that the loss is absurd.
    """
    absurd = (loss_fall or 0) < -_ABSURD_LOSS
    return {
        code: hit._replace(severity=min(hit.severity, "warning", key=_RANK.__getitem__))
        for code, hit in hits.items()
        if not RULES[code].forecast or (absurd and code == "exploding")
    }


def _arisen_in_training(session: Session, code: str, hit: Hit, early: bool) -> Hit:
    """A better start is no remedy for it, and in the first steps it may well pass."""
    if code not in RULES["rate_too_high"].explains or code in NO_PROGRESS or hit.in_training:
        return hit
    if early and RULES[code].forecast and hit.severity != "fault":
        return hit._replace(severity="note", remedy=lambda: Remedy("None yet: this often passes."))
    severity = "warning" if early and RULES[code].forecast else hit.severity
    text = "The start did not have this, so lower the learning rate, or warm it up."
    return hit._replace(severity=severity, remedy=lambda: lower_rate(session, text))


def _causes_first(
    hits: dict[str, Hit], start: dict[str, Hit]
) -> tuple[dict[str, Hit], dict[str, str]]:
    """What was wrong at the start comes before what has gone wrong since."""
    said: dict[str, Hit] = {}
    causes: dict[str, str] = {}
    weighed = start | _causes_first(start, {})[0] if start else {}
    earliest = {code for code, hit in weighed.items() if hit.severity != "note"}
    for code in sorted(hits, key=lambda code: (code not in earliest, _POSITION[code])):
        hiding = [cause for cause, hit in said.items() if code in hit.hides]
        explaining = [cause for cause in said if code in RULES[cause].explains]
        if not hiding:
            said[code] = hits[code]
        if not hiding and not explaining:
            continue
        # A mere note is blamed only if nothing else is.
        cause = min(hiding or explaining, key=lambda cause: said[cause].severity == "note")
        cause = causes.get(cause, cause)
        if not hiding:
            causes[code] = cause
        if not (hiding and said[cause].is_final):
            worse = max(said[cause].severity, hits[code].severity, key=_RANK.__getitem__)
            said[cause] = said[cause]._replace(severity=worse)
    return dict(sorted(said.items(), key=lambda item: -_RANK[item[1].severity])), causes


def _onset(reading: Reading, code: str) -> int:
    """The step since which the rule has held, taking it to have begun only once."""
    session, rule, now = reading.session, RULES[code], reading.now.step
    count = bisect_left(session.snapshots, now, key=lambda snapshot: snapshot.step)

    def holds(snapshot: Snapshot) -> bool:
        return rule.hit(Reading(session, snapshot, reading.limits)) is not None

    if holds(session.snapshots[0]):
        return session.snapshots[0].step
    index = bisect_left(session.snapshots, True, hi=count, key=holds)
    steps = [session.snapshots[index].step if index < count else now]
    if said := standing([alert for alert in session.alerts if alert.step <= now]).get(code):
        steps.append(said.finding.step)
    if code in ("rate_too_high", "not_finite", "overflow") and session.diverged_at:
        steps.append(session.diverged_at)
    return min(steps)
