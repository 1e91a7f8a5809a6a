"""Users' own models as subjects of the probes. Only its adapter imports a framework."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from critlab.errors import InputError
from critlab.models.interface import Adapter, Choices

# Keras comes first: on its PyTorch backend, its layers are modules too.
_BASES = {"keras": ("keras", "Layer"), "torch": ("torch.nn", "Module")}


def framework_of(model: object) -> str | None:
    """A model's framework has been imported already, so nothing is imported to find out."""
    for framework, (module, base) in _BASES.items():
        if isinstance(model, getattr(sys.modules.get(module), base, ())):
            return framework
    return None


def adapt(model: Any, inputs: Any, choices: Choices) -> Adapter:
    """The adapter for a PyTorch module, a Keras model, or a list or dict of array functions."""
    framework = framework_of(model)
    if framework and choices.head:
        raise InputError("`head` is for a list of functions: a model has its own. Leave it out.")
    if framework == "torch":
        from critlab.models.torch.adapter import TorchAdapter

        return TorchAdapter(model, inputs, choices)
    if framework == "keras":
        if (backend := sys.modules["keras"].backend.backend()) != "tensorflow":
            raise InputError(
                f"Keras is using its {backend} backend, and critlab needs the TensorFlow one: set"
                " KERAS_BACKEND=tensorflow. A model saved as .keras loads on either."
            )
        from critlab.models.keras.adapter import KerasAdapter

        return KerasAdapter(model, inputs, choices)
    if not isinstance(model, Sequence | Mapping) or isinstance(model, str):
        raise InputError(
            "The model must be a PyTorch module, a Keras 3 model, or a list with one NumPy or CuPy"
            f" function for each layer, not {type(model).__name__}."
        )
    if any(map(framework_of, model.values() if isinstance(model, Mapping) else model)):
        raise InputError("Put these layers in a Sequential: a list is for NumPy functions.")
    from critlab.models.functions.adapter import FunctionsAdapter

    return FunctionsAdapter(model, inputs, choices)
