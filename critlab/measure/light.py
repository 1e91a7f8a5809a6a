"""A light reading: what one forward pass shows, with no derivative."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.measure.activity import Activity
from critlab.measure.snapshot import measuring, range_fault
from critlab.measure.subject import Observer
from critlab.session.records import Snapshot, recorded, recorded_list

LIGHT_INPUTS = 32


def light_reading(depth: int, observe: Callable[[Observer], None]) -> Snapshot:
    activity = _WithSizes(depth)
    with measuring():
        observe(activity)
    q, peaks = activity.by_layer.pop("q"), activity.by_layer.get("peak", np.zeros(depth))
    q[np.isinf(peaks)] = np.nan  # the part of a tensor that was shown may be finite
    if fault := range_fault(q):
        q[fault.layer :] = np.nan
    return Snapshot(
        q=recorded_list(q),
        q_input=recorded(activity.whole.pop("q_input")),
        range_fault=fault,
        measures=activity.recorded(usable=np.isfinite(q)),
    )


class _WithSizes(Activity):
    def input(self, values: NDArray[Any]) -> None:
        super().input(values)
        self.whole["q_input"] = _mean_square(values)

    def output(self, layer: int, values: NDArray[Any], has_tokens: bool) -> None:
        super().output(layer, values, has_tokens)
        if layer < self._depth:
            self.by_layer["q"][layer] = _mean_square(values)


def _mean_square(values: NDArray[Any]) -> float:
    return float(np.mean(np.square(values, dtype=np.float64)))
