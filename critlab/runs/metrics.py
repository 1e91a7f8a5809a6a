"""A session's latest reading as a flat dict of numbers, for any logger."""

from critlab.diagnose.verdict import last_usable, latest_reading
from critlab.session.measures import summarised
from critlab.session.records import Session

_HEALTH = {"healthy": 0.0, "doubtful": 1.0, "failing": 2.0}
_THE_LOOPS_OWN = ("loss", "accuracy")


def flat_metrics(session: Session) -> dict[str, float]:
    """What a light reading lacks is from the latest snapshot."""
    metrics = {}
    if health := session.verdict.health:
        metrics["health"] = _HEALTH[health]
    for reading in filter(None, (last_usable(session), latest_reading(session))):
        for measure in summarised():
            value = measure.value(session, reading)
            if value is not None and measure.key not in _THE_LOOPS_OWN:
                metrics[measure.key] = value
    return {f"critlab/{name}": value for name, value in metrics.items()}
