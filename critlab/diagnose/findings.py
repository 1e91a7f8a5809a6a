"""From what the rules find to what is said: training has the last word, and causes come first."""

import re
from bisect import bisect_left

from critlab.diagnose import progress
from critlab.diagnose.limits import Limits
from critlab.diagnose.remedies import Remedy, lower_rate
from critlab.diagnose.rules import RULES
from critlab.diagnose.rules.rule import Hit, Reading
from critlab.session.records import Finding, Session, Severity, Snapshot

_RANK: dict[Severity, int] = {"note": 0, "warning": 1, "fault": 2}
_ABSURD_LOSS = 10  # times a constant prediction's
_POSITION = {code: position for position, code in enumerate(RULES)}


def findings_at(session: Session, snapshot: Snapshot, limits: Limits) -> list[Finding]:
    hits, causes = weighed_hits(session, snapshot, limits)
    findings = []
    for code, hit in hits.items():
        cause = causes.get(code)
        remedy = Remedy(f"Mend its cause: {RULES[cause].title.lower()}.") if cause else hit.remedy()
        findings.append(
            Finding(
                code=code,
                severity=hit.severity,
                layer=None if hit.layer is None else session.layers[hit.layer].name,
                step=_onset(Reading(session, snapshot, limits), code),
                evidence=hit.evidence,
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
    if (
        diverged
        or "stalled" in hits
        or ("rate_too_high" in hits and not progress.has_learned(session, snapshot))
    ):
        hits |= {code: _as_at_start(hit, hits.get(code)) for code, hit in start.items()}
    return _causes_first(hits, start)


def _hits(reading: Reading) -> dict[str, Hit]:
    in_full = _in_full(reading)
    checked = {code: reading if rule.light else in_full for code, rule in RULES.items()}
    return {code: hit for code, own in checked.items() if own and (hit := RULES[code].check(own))}


def _in_full(reading: Reading) -> Reading | None:
    """Itself, or for a light reading the snapshot before it."""
    if reading.now.chi:
        return reading
    last = reading.session.snapshots[-1]
    return Reading(reading.session, last, reading.limits) if last.chi else None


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
    if code not in RULES["rate_too_high"].explains or code == "stalled":
        return hit
    if early and RULES[code].forecast and hit.severity != "fault":
        return hit._replace(severity="note", remedy=lambda: Remedy("None yet: this often passes."))
    severity = "warning" if early and RULES[code].forecast else hit.severity
    if code == "not_finite":
        return hit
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
    session, check = reading.session, RULES[code].check
    count = bisect_left(session.snapshots, reading.now.step, key=lambda snapshot: snapshot.step)

    def holds(snapshot: Snapshot) -> bool:
        return check(Reading(session, snapshot, reading.limits)) is not None

    if holds(session.snapshots[0]):
        return session.snapshots[0].step
    index = bisect_left(session.snapshots, True, hi=count, key=holds)
    step = session.snapshots[index].step if index < count else reading.now.step
    return min(step, session.diverged_at or step) if code == "rate_too_high" else step
