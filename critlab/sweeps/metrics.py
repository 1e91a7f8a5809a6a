"""The metrics that a sweep keeps of each snapshot: one value for each measure."""

from critlab.session.derived import chi_per_unit
from critlab.session.measures import Measure, summarised
from critlab.session.records import Session, Snapshot, recorded

Metrics = dict[str, float | None]

_LATER_LAYERS = 10


def later_chi(session: Session, snapshot: Snapshot) -> float | None:
    measured = [chi for chi in chi_per_unit(session, snapshot) if chi is not None]
    later = measured[-max(1, min(_LATER_LAYERS, len(measured) // 2)) :]
    return recorded(sum(chi / len(later) for chi in later)) if later else None


LATER_CHI = Measure(
    "chi",
    "chi",
    "Mean chi per unit of the later half of the measured layers, ten at most.",
    per_layer=False,
    group="expansion",
    neutral=1,
    derive=later_chi,
    title="chi per unit, later layers",
)

LAST_LOSS = Measure(
    "train_loss",
    "training loss",
    "The mean over the last 20 steps.",
    per_layer=False,
    signed=True,
    derive=lambda _, snapshot: snapshot.last_loss,
)


def metrics() -> dict[str, Measure]:
    return {measure.key: measure for measure in (LATER_CHI, *summarised(), LAST_LOSS)}


def metrics_of(session: Session, snapshots: list[Snapshot]) -> list[Metrics]:
    found: list[Metrics] = [{} for _ in snapshots]
    for key, measure in metrics().items():
        is_optional = not measure.derive and key not in Snapshot.__struct_fields__
        for values, snapshot in zip(found, snapshots, strict=True):
            is_absent = is_optional and key not in snapshot.measures
            values[key] = None if is_absent else recorded(measure.value(session, snapshot))
    return found
