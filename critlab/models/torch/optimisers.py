"""A user's optimiser and its schedule, read and copied but never stepped."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils._pytree import tree_leaves

from critlab.errors import InputError
from critlab.measure.rehearsal import Setup, is_heavy_decay
from critlab.models.model import ModelFailure
from critlab.process_wide import warnings_as

_LONGEST_WARM_UP = 20_000  # steps
_PLAIN = (torch.optim.SGD, torch.optim.ASGD, torch.optim.Adadelta, torch.optim.LBFGS)
_LENGTHS = ("total_steps", "T_max", "total_iters", "num_training_steps")  # as schedulers name them


class Together(Optimizer):
    """Optimisers that share one loss and one backward pass, as Muon and AdamW do."""

    def __init__(self, parts: list[Optimizer]) -> None:
        self.parts = parts
        self.param_groups = [group for each in parts for group in each.param_groups]
        self.state = defaultdict(dict, (item for each in parts for item in each.state.items()))

    def step(self, closure: Callable[[], Any]) -> None:  # type: ignore[override]
        closure()
        for each in self.parts:
            each.step()


def as_one(given: Any) -> Optimizer:
    parts = list(given) if isinstance(given, list | tuple) else [given]
    for each in parts:
        if not isinstance(each, Optimizer):
            raise InputError(
                f"`optimizer` must be a PyTorch optimiser, not {type(each).__name__}: pass the one"
                " that you train with, such as torch.optim.Adam(model.parameters(), 1e-3)."
            )
    return Together(parts) if parts[1:] else parts[0]


def configured_by(model: Any) -> tuple[list[Optimizer], Any]:
    """A LightningModule's optimisers, and the scheduler of a single one."""
    try:
        made = tree_leaves(model.configure_optimizers())
    except Exception as error:
        raise InputError(
            f"The model's configure_optimizers failed ({ModelFailure(error).said}): pass the"
            " `optimizer` that you train with."
        ) from error
    optimizers = [each for each in made if isinstance(each, Optimizer)]
    schedulers = (each for each in made if isinstance(each, LRScheduler) and not optimizers[1:])
    return optimizers, next(schedulers, None)


def rates_of(optimizer: Optimizer, scheduler: Any) -> tuple[list[float], Setup]:
    """Each group's rate when the schedule is at its highest."""
    rates = now = _rates(optimizer)
    if scheduler is not None:
        rates = _highest_rates(optimizer, scheduler)
    elif not optimizer.state:  # a scheduler leaves its base in the groups
        groups = optimizer.param_groups
        rates = [float(each.get("max_lr", each.get("initial_lr", each["lr"]))) for each in groups]
    parts = optimizer.parts if isinstance(optimizer, Together) else [optimizer]
    return rates, Setup(
        lr=max(rates),
        optimizer=" and ".join(type(each).__name__ for each in parts),
        adaptive=not all(isinstance(each, _PLAIN) for each in parts),
        warms_up=max(rates) > max(now),
        decays_heavily=any(
            is_heavy_decay(group.get("weight_decay", 0), group.get("decoupled_weight_decay", False))
            for group in optimizer.param_groups
        ),
        length=_length_of(scheduler) if scheduler else 0,
    )


def _length_of(scheduler: Any) -> int:
    """In its own steps, which may be epochs. 0 if it does not say."""
    if parts := getattr(scheduler, "_schedulers", None):
        return int(max([0, *getattr(scheduler, "_milestones", ())]) + max(map(_length_of, parts)))
    known = dict(vars(scheduler))
    for each in known.get("lr_lambdas", ()):  # Hugging Face's are partial functions
        known |= getattr(each, "keywords", {})
    return int(max(known.get(name) or 0 for name in _LENGTHS))


def _rates(optimizer: Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups]


def _highest_rates(optimizer: Optimizer, scheduler: Any) -> list[float]:
    if getattr(scheduler, "optimizer", None) is not optimizer:
        raise InputError(
            "`scheduler` must be a scheduler of the one `optimizer` that is passed. With several"
            " optimisers, leave it out: the rates that their schedulers began from are checked."
        )
    highest = _rates(optimizer)
    if isinstance(scheduler, ReduceLROnPlateau):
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
    # A smooth schedule comes only close to its peak.
    return highest if highest == _rates(optimizer) else [float(f"{each:.3g}") for each in highest]


def parameters_in(optimizer: Optimizer) -> Iterable[Tensor]:
    return (each for group in optimizer.param_groups for each in group["params"])


def copied(optimizer: Optimizer, twins: Mapping[int, Tensor], with_state: bool = True) -> Optimizer:
    """Of `twins`, which go by their originals' ids. It has no hooks and no scheduler."""
    if isinstance(optimizer, Together):
        return Together([copied(each, twins, with_state) for each in optimizer.parts])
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
