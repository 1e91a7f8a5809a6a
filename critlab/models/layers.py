"""A user's layers with their weights on the host, in one layout, for giving them a new start."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from critlab.errors import InputError
from critlab.models.interface import Adapter
from critlab.models.tracing.dataflow import Dataflow

_TINY = np.float32(1e-6)

Values = NDArray[Any]
# A gate's `carry` keeps the old state when it is open. The `candidate` is what the gates let pass.
Use = Literal["", "query", "key", "value", "output", "candidate", "gate", "carry"]


@dataclass(eq=False)
class Stored:
    """One parameter. `values` is a copy, and the model has it only after `push`."""

    name: str
    trains: bool
    read: Callable[[], Values]
    write: Callable[[Values], object]
    original: Values | None = None  # from when it may be changed

    def __post_init__(self) -> None:
        self.values = self.read().copy()

    def keep_original(self) -> None:
        if self.original is None:
            self.original = self.values.copy()

    @property
    def has_changed(self) -> bool:
        if self.original is None or not self.trains:
            return False
        return not np.array_equal(self.values, self.original, equal_nan=True)

    def pull(self) -> None:
        self.values[...] = self.read()

    def push(self) -> None:
        if self.trains:
            self.write(self.values)

    def restore(self) -> None:
        if self.original is not None:
            self.values[...] = self.original
            self.push()


@dataclass(eq=False)
class Matrix:
    """Views of stored values: a weight shaped (outputs, inputs of a group, *taps), and a bias."""

    weight: Values
    bias: Values | None = None
    use: Use = ""
    groups: int = 1
    resamples: bool = False  # it is strided or transposed, so no one tap sees every position
    is_recurrent: bool = False  # it reads its own layer's state
    level: int = 0  # in a stack of recurrent layers


@dataclass(eq=False)
class Layer:
    """A norm's gain is a `Matrix` with one input. An opaque layer's layout is not known."""

    name: str
    kind: Literal["linear", "norm", "embedding", "attention", "recurrent", "opaque"]
    stored: list[Stored]
    matrices: list[Matrix] = field(default_factory=list)
    activation: str | None = None  # that it applies itself
    # Under weight normalisation: the directions, which are its matrix, and their lengths.
    normalised: tuple[Stored, Stored] | None = None

    def push(self) -> None:
        if self.normalised and self.normalised[0].has_changed:
            _fit_lengths(*(each.values for each in self.normalised))
        for each in self.stored:
            each.push()


def _fit_lengths(directions: Values, lengths: Values) -> None:
    """So that the weight is the directions themselves. One of no length cannot be normalised."""
    sides = lengths.shape or (1,) * directions.ndim
    axes = tuple(axis for axis, side in enumerate(sides) if side == 1)
    found = np.sqrt(np.square(directions).sum(axes, keepdims=True))
    lengths[...] = found.reshape(lengths.shape)
    directions += _TINY * (found == 0)


# Is shown a layer as it is called, with its inputs and a way to compute its output again, before
# the layer's own activation. The pass goes on with whatever weights it leaves.
Visitor = Callable[[Layer, list[Values], Callable[[], Values]], None]


class Layers(Protocol):
    layers: list[Layer]  # those with parameters of their own, and every norm
    flow: Dataflow
    result: int  # the step that the model returns
    channels_first: bool

    def visit(self, visitor: Visitor) -> None:
        """One pass over the inputs, which changes nothing but what `visitor` pushes."""


def layers_of(adapter: Adapter, model: Any) -> Layers:
    """Only after a snapshot has succeeded."""
    if adapter.framework == "torch":
        from critlab.models.torch.layers import TorchLayers

        return TorchLayers(cast(Any, adapter), model)
    if adapter.framework == "keras":
        from critlab.models.keras.layers import KerasLayers

        return KerasLayers(cast(Any, adapter))
    raise InputError("critlab cannot reach the weights inside functions: scale them yourself.")


def parameters_of(model: Layers) -> Iterator[Stored]:
    """Tied ones come once."""
    return iter(dict.fromkeys(each for layer in model.layers for each in layer.stored))


def row_blocks(values: Values | None, count: int) -> list[Any]:
    """Views of equal blocks of rows, as a recurrent layer's gates have."""
    if values is None:
        return [None] * count
    size = len(values) // count
    return [values[index * size : (index + 1) * size] for index in range(count)]
