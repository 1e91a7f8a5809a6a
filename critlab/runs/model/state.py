"""A PyTorch model's and optimiser's state as plain arrays, so that no file needs pickle."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from critlab.config.option import did_you_mean
from critlab.errors import InputError

Arrays = dict[str, NDArray[Any]]


def weights_of(model: nn.Module) -> Arrays:
    return _arrays(model.state_dict())


def load_weights(model: nn.Module, weights: Arrays, source: str) -> None:
    own = {key: each for key, each in model.state_dict().items() if isinstance(each, Tensor)}
    remedy = "Give the --model and --set that it came from."
    for name, array in weights.items():
        if name not in own:
            hint = did_you_mean(name, own.keys() - weights.keys()) or f" {remedy}"
            raise InputError(f"{source} has {name!r}, which this model does not.{hint}")
        if array.shape != own[name].shape or array.dtype.kind not in "biufc":
            raise InputError(
                f"{source}: {name} has shape {array.shape}, and this model needs numbers of shape"
                f" {tuple(own[name].shape)}. {remedy}"
            )
    if missing := own.keys() - weights.keys():
        raise InputError(f"{source} lacks {min(missing)}. {remedy}")
    model.load_state_dict({key: torch.tensor(each) for key, each in weights.items()}, strict=False)


def moments_of(optimizer: torch.optim.Optimizer) -> Arrays:
    state = optimizer.state_dict()["state"]
    return _arrays({f"{at}.{key}": each for at, own in state.items() for key, each in own.items()})


def load_moments(optimizer: torch.optim.Optimizer, moments: Arrays) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    for name, array in moments.items():
        index, _, key = name.partition(".")
        state.setdefault(int(index), {})[key] = torch.tensor(array)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _arrays(tensors: dict[str, Any]) -> Arrays:
    """NumPy has no bfloat16, and float32 holds it exactly."""
    return {
        name: (each.float() if each.dtype == torch.bfloat16 else each).numpy(force=True)
        for name, each in tensors.items()
        if isinstance(each, Tensor)
    }
