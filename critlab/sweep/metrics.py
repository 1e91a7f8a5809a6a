"""The figures that a sweep keeps of each snapshot."""

from critlab.diagnose.verdict import judge
from critlab.session.derived import chi_per_unit
from critlab.session.records import Session, Snapshot, recorded

Figures = dict[str, float | None]

METRICS = {
    "chi": "chi per unit, later layers",
    "net_gain": "net gain",
    "accuracy": "accuracy",
    "loss": "loss",
    "top_singular_value": "top singular value",
    "effective_rank": "effective rank",
    "surviving": "surviving directions",
}
_LATER_LAYERS = 10


def later_chi(session: Session, snapshot: Snapshot) -> float | None:
    """Mean chi per unit of the later half of the measured layers, ten at most."""
    measured = [chi for chi in chi_per_unit(session, snapshot) if chi is not None]
    later = measured[-max(1, min(_LATER_LAYERS, len(measured) // 2)) :]
    return recorded(sum(chi / len(later) for chi in later)) if later else None


def figures_of(session: Session, snapshot: Snapshot) -> Figures:
    """A value for each of `METRICS`."""
    return {
        "chi": later_chi(session, snapshot),
        "net_gain": judge(session, snapshot).net_gain,
        "accuracy": snapshot.accuracy,
        "loss": snapshot.loss,
        "top_singular_value": next(iter(snapshot.singular_values), None),
        "effective_rank": snapshot.effective_rank,
        "surviving": snapshot.surviving[-1],
    }
