"""Whether a run is closing in on a limit, so that it deserves to be read more often."""

from critlab.diagnose.limits import LIMITS
from critlab.session.measures import largest
from critlab.session.records import Snapshot

_NEW_HIGH = 1.1
_NEAR = 0.2  # of a limit that is passed by multiplying


class Trends:
    """Only a clear new high counts, so a sign can ask for only so many readings in all."""

    def __init__(self) -> None:
        self._highs: dict[str, float] = {}
        self._first_weight: float | None = None

    def is_closing_in(self, reading: Snapshot) -> bool:
        weight = largest(reading.weight) or 0
        self._first_weight = self._first_weight or weight
        signs = {
            "attention": (largest(reading.attention_logit), _NEAR * LIMITS.attention_in_doubt),
            "peak": (reading.half_precision and largest(reading.peak), LIMITS.float16_peak / 2),
            "dead": (largest(reading.dead), LIMITS.dying.in_warm_up - 0.1),
            "weight": (weight, LIMITS.weight_growth / 2 * self._first_weight),
        }
        risen = {
            name: value
            for name, (value, near) in signs.items()
            if value and value > max(near, _NEW_HIGH * self._highs.get(name, 0))
        }
        self._highs |= risen
        return bool(risen)
