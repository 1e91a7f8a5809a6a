"""Users' own models as subjects of the probes. Only its adapter imports a framework."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from critlab.adapters.interface import Adapter, Choices
from critlab.errors import InputError


def adapt(model: Any, inputs: Any, choices: Choices) -> Adapter:
    """The adapter for a PyTorch module, a Keras model, or a list or dict of array functions."""
    is_keras, is_torch = _is_a(model, "keras", "Layer"), _is_a(model, "torch.nn", "Module")
    if (is_keras or is_torch) and choices.head:
        raise InputError("`head` is for a list of functions: a model has its own. Leave it out.")
    if is_keras:
        require_tensorflow_backend()
        from critlab.adapters.keras_model import KerasAdapter

        return KerasAdapter(model, inputs, choices)
    if is_torch:
        from critlab.adapters.torch_model import TorchAdapter

        return TorchAdapter(model, inputs, choices)
    if isinstance(model, Sequence | Mapping) and not isinstance(model, str):
        parts = list(model.values() if isinstance(model, Mapping) else model)
        if any(
            _is_a(part, "torch.nn", "Module") or _is_a(part, "keras", "Layer") for part in parts
        ):
            raise InputError("Put these layers in a Sequential: a list is for NumPy functions.")
        from critlab.adapters.functions import FunctionsAdapter

        return FunctionsAdapter(model, inputs, choices)
    raise InputError(
        "The model must be a PyTorch module, a Keras 3 model, or a list with one NumPy or CuPy"
        f" function for each layer, not {type(model).__name__}."
    )


def require_tensorflow_backend() -> None:
    if (backend := sys.modules["keras"].backend.backend()) != "tensorflow":
        raise InputError(
            f"Keras is using its {backend} backend, and critlab needs the TensorFlow one: set"
            " KERAS_BACKEND=tensorflow. A model saved as .keras loads on either."
        )


def _is_a(model: object, module: str, kind: str) -> bool:
    """A model's framework has been imported already, so nothing is imported to find out."""
    return isinstance(model, getattr(sys.modules.get(module), kind, ()))
