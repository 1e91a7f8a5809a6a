"""The verdict: the phase and rank, which describe the function, and its health."""

import math

from msgspec.structs import replace

from critlab.diagnose.findings import findings_at, weighed_hits
from critlab.diagnose.limits import LIMITS, Limits
from critlab.diagnose.progress import has_learned
from critlab.diagnose.rules.rule import leading
from critlab.session.derived import (
    chi_per_unit,
    expected_surviving,
    input_size,
    is_regression,
    net_gains,
)
from critlab.session.records import (
    Health,
    Phase,
    Rank,
    Session,
    Severity,
    Snapshot,
    Values,
    Verdict,
    recorded,
)

ORDERED_BELOW = 0.1
CHAOTIC_ABOVE = 10.0
NEAR_FACTOR = 1.5


def judge(session: Session, snapshot: Snapshot, limits: Limits = LIMITS) -> Verdict:
    """The verdict as it stood at one snapshot."""
    session, latest = _as_of(session, snapshot)
    findings, verdict = findings_at(session, latest, limits), describe(session, snapshot)
    health = _health(snapshot, [finding.severity for finding in findings])
    return replace(verdict, step=latest.step, health=health, findings=findings)


def health_at(session: Session, snapshot: Snapshot, limits: Limits = LIMITS) -> Health | None:
    """`judge(session, snapshot).health`, without the work of saying why."""
    hits, _ = weighed_hits(*_as_of(session, snapshot), limits)
    return _health(snapshot, [hit.severity for hit in hits.values()])


def _health(snapshot: Snapshot, severities: list[Severity]) -> Health | None:
    """Where no gain was measured, finding nothing does not show that all is well."""
    if "fault" in severities:
        return "failing"
    if "warning" in severities:
        return "doubtful"
    return "healthy" if leading(snapshot.gain) else None


def _as_of(session: Session, snapshot: Snapshot) -> tuple[Session, Snapshot]:
    """A session that has a start, and the snapshot that holds the latest news.

    The last snapshot that measured anything also stands for what followed it: a light reading,
    or a failure.
    """
    if not session.snapshots:
        return replace(session, snapshots=[snapshot]), snapshot
    is_last = snapshot is (last_usable(session) or session.snapshots[-1])
    return session, (latest_reading(session) if is_last else None) or snapshot


def latest_reading(session: Session) -> Snapshot | None:
    """Of either kind."""
    last, light = next(reversed(session.snapshots), None), session.light_reading
    return light if last and light and light.step > last.step else last


def describe(session: Session, snapshot: Snapshot) -> Verdict:
    """The verdict without health, by the last layer that float32 could still hold."""
    gains = leading(net_gains(session, snapshot))
    worst_layer = _furthest_from_one(chi_per_unit(session, snapshot))
    if not gains:
        return Verdict(worst_layer=worst_layer)
    net_gain, growth = gains[-1], _growth(gains)
    return Verdict(
        phase=phase_of(net_gain),
        rank=_rank(session, snapshot),
        net_gain=recorded(net_gain),
        near_threshold=phase_of(net_gain * NEAR_FACTOR) != phase_of(net_gain / NEAR_FACTOR),
        growth=recorded(growth),
        crossing_depth=_crossing_depth(gains, growth),
        worst_layer=worst_layer,
    )


def last_usable(session: Session) -> Snapshot | None:
    """The latest snapshot that measured anything: a diverged run's last one may not have."""
    usable = (s for s in reversed(session.snapshots) if any(chi is not None for chi in s.chi))
    return next(usable, None)


def final_verdict(session: Session) -> Verdict:
    if session.check:  # it rests on the loss too, which a session does not hold
        return session.verdict
    snapshot = last_usable(session) or next(reversed(session.snapshots), None)
    return judge(session, snapshot) if snapshot else Verdict()


def phase_of(net_gain: float) -> Phase:
    if net_gain < ORDERED_BELOW:
        return "ordered"
    return "chaotic" if net_gain > CHAOTIC_ABOVE else "critical"


def _furthest_from_one(chi: Values) -> int | None:
    distances = {
        index: abs(math.log(value)) if value > 0 else math.inf
        for index, value in enumerate(chi)
        if value is not None
    }
    return max(distances, key=distances.__getitem__, default=None)


def _growth(gains: list[float]) -> float | None:
    later = len(gains) // 2
    if later == 0 or min(gains[-1], gains[-1 - later]) <= 0:
        return None
    return float((gains[-1] / gains[-1 - later]) ** (1 / later))


def _crossing_depth(gains: list[float], growth: float | None) -> int | None:
    if not growth or phase_of(gains[-1]) != "critical" or abs(growth - 1) < 1e-3:
        return None
    threshold = CHAOTIC_ABOVE if growth > 1 else ORDERED_BELOW
    return len(gains) + math.floor(math.log(threshold / gains[-1]) / math.log(growth)) + 1


def _rank(session: Session, snapshot: Snapshot) -> Rank | None:
    surviving = leading(snapshot.surviving)
    if not surviving:
        return None
    last, depth = surviving[-1], len(surviving)
    narrowest = min(input_size(session), *(layer.n_out for layer in session.layers[:depth]))
    # A classifier that has learned keeps only the directions that part its classes, so random
    # layers are no yardstick for it, and with two or three classes, or a target to
    # regress, one direction may be enough.
    learned = has_learned(session, snapshot)
    # Nor are they for a user's model, whose blocks may be anything.
    comparable = not learned and session.origin == "built_in"
    too_few = comparable and last < expected_surviving(session, depth) / 3
    needs_few = 0 < len(session.classes) <= 3 or is_regression(session)
    single = last < 2 and narrowest > 10 and not (learned and needs_few)
    if too_few or single:
        return "collapses"
    return "thins" if surviving[0] > 3 * last else "holds"
