"""Layers that a model holds in a plain list, tuple or dict, where PyTorch does not look."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

_CONTAINERS = (list, tuple, dict)
_PYTORCHS_OWN = {"_modules", "_parameters", "_buffers"}
_DEEPEST = 2  # containers, one inside the other
_LONGEST = 10_000  # a longer one is data, such as a vocabulary


def unregistered_modules(model: nn.Module) -> list[nn.Module]:
    held = (each for _, each in _held(model) if isinstance(each, nn.Module))
    found = dict.fromkeys(module for each in held for module in each.modules())
    known = set(model.modules()) if found else ()
    return [module for module in found if module not in known]


def unregistered_weights(model: nn.Module) -> dict[Tensor, str]:
    """The matrices that are meant to train, each with the attribute that holds it."""
    known = set(model.parameters())
    return {
        weight: name
        for name, each in _held(model)
        for weight in (each.parameters() if isinstance(each, nn.Module) else [each])
        if weight not in known and weight.requires_grad
        if not nn.parameter.is_lazy(weight) and weight.ndim > 1
    }


def _held(model: nn.Module) -> Iterator[tuple[str, nn.Module | nn.Parameter]]:
    for owner, module in model.named_modules():
        for name, value in vars(module).items():
            if type(value) in _CONTAINERS and name not in _PYTORCHS_OWN:
                yield from ((f"{owner}.{name}".lstrip("."), each) for each in _inside(value))


def _inside(container: Any, depth: int = 1) -> Iterator[nn.Module | nn.Parameter]:
    if len(container) > _LONGEST:
        return
    for each in container.values() if type(container) is dict else container:
        if isinstance(each, nn.Module | nn.Parameter):
            yield each
        elif type(each) in _CONTAINERS and depth < _DEEPEST:
            yield from _inside(each, depth + 1)
