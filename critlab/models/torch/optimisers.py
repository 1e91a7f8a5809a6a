"""A user's optimiser and its schedule, read and copied but never stepped."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from critlab.errors import InputError
from critlab.measure.rehearsal import Setup
from critlab.process_wide import warnings_as

_LONGEST_WARM_UP = 20_000  # steps
_PLAIN = (torch.optim.SGD, torch.optim.ASGD, torch.optim.Adadelta, torch.optim.LBFGS)


def rates_of(optimizer: Optimizer, scheduler: Any) -> tuple[list[float], Setup]:
    """Each group's rate when the schedule is at its highest."""
    if not isinstance(optimizer, Optimizer):
        raise InputError(
            f"`optimizer` must be a PyTorch optimiser, not {type(optimizer).__name__}: pass the one"
            " that you train with, such as torch.optim.Adam(model.parameters(), 1e-3)."
        )
    rates = now = _rates(optimizer)
    if scheduler is not None:
        rates = _highest_rates(optimizer, scheduler)
    elif not optimizer.state:  # a scheduler leaves its base in the groups
        groups = optimizer.param_groups
        rates = [float(each.get("max_lr", each.get("initial_lr", each["lr"]))) for each in groups]
    name = type(optimizer).__name__
    return rates, Setup(max(rates), name, not isinstance(optimizer, _PLAIN), max(rates) > max(now))


def _rates(optimizer: Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups]


def _highest_rates(optimizer: Optimizer, scheduler: Any) -> list[float]:
    if getattr(scheduler, "optimizer", None) is not optimizer:
        raise InputError("`scheduler` must be a scheduler of the `optimizer` that is passed.")
    highest = _rates(optimizer)
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        return highest
    weights = {id(each): each for each in parameters_in(optimizer)}
    twin = copied(optimizer, weights, with_state=False)
    scheduler = copy.deepcopy(scheduler, {id(optimizer): twin})
    with warnings_as("ignore"):  # that the optimiser has not stepped
        for step in range(_LONGEST_WARM_UP):
            scheduler.step()
            if max(rates := _rates(twin)) > max(highest):
                highest = rates
            elif max(rates) < max(highest) or step > _LONGEST_WARM_UP // 20:
                break
    return highest


def parameters_in(optimizer: Optimizer) -> Iterable[Tensor]:
    return (each for group in optimizer.param_groups for each in group["params"])


def copied(optimizer: Optimizer, twins: Mapping[int, Tensor], with_state: bool = True) -> Optimizer:
    """Of `twins`, which go by their originals' ids. It has no hooks and no scheduler."""
    state = {
        name: type(value)() if name.endswith("_hooks") else value
        for name, value in vars(optimizer).items()
        if name != "step"  # a scheduler's wrapper, bound to the original
    }
    if not with_state:
        state["state"] = {}
    twin = object.__new__(type(optimizer))
    vars(twin).update(copy.deepcopy(state, dict(twins)))
    return twin
