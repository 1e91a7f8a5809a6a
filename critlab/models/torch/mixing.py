"""Whether a PyTorch model lets one sample move another, its batch norms aside."""

from collections.abc import Callable

import torch
from torch import Tensor

from critlab.models.tracing.dataflow import Dataflow, Key
from critlab.models.tracing.plan import Plan

_ROUNDING = 1e-4


def rows_mix(run: Callable[[Dataflow], object], plan: Plan, rows: int) -> bool:
    """Two passes, the second with every other row changed. The rest are put back after each
    batch norm, so whatever else moves them shows."""
    taps = {tap.key: tap for tap in (plan.origin, *plan.ends, plan.output, *plan.batch_norms)}
    norms = {tap.key for tap in plan.batch_norms}
    before: dict[Key, Tensor] = {}
    moved = []

    def keep(key: Key, tensor: Tensor) -> Tensor:
        if key in taps:
            before[key] = tensor.clone()
        return tensor

    def compare(key: Key, tensor: Tensor) -> Tensor:
        if key not in before or before[key].shape != tensor.shape:
            return tensor
        axis = taps[key].batch_axis
        is_odd = torch.arange(tensor.shape[axis], device=tensor.device) * rows
        is_odd = (is_odd // tensor.shape[axis] % 2 == 1).view(-1, *[1] * (tensor.ndim - axis - 1))
        if key == plan.origin.key:
            # Another sample's values are sure to suit a model that counts or indexes by them.
            other = tensor.roll(tensor.shape[axis] // rows, axis)
            changed = tensor.flip(-1) / 2 + 0.1 if torch.equal(other, tensor) else other / 2
            return torch.where(is_odd, changed, tensor)
        if key in norms:
            return torch.where(is_odd, tensor, before[key])
        change = torch.where(is_odd, 0, tensor - before[key])
        moved.append(bool(change.abs().max() > _ROUNDING * tensor.abs().max()))
        return tensor

    run(Dataflow(keep))
    run(Dataflow(compare))
    return any(moved)
