"""What `check` needs from any network that it can train: a few steps on a copy, from its start."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

Activation = Literal["softmax", "log_softmax", "sigmoid"]


class Losses(NamedTuple):
    """Of one batch, before its update."""

    own: float
    mixed: float = math.nan  # with each sample given its neighbour's target, where that can be done


TakeStep = Callable[[float], Losses]  # at this rate


class Setup(NamedTuple):
    lr: float  # the highest that the schedule reaches, in any group of parameters
    optimizer: str
    adaptive: bool  # its steps do not grow with the gradient, as with Adam
    warms_up: bool = False
    decays_heavily: bool = False  # by the optimiser or by a regulariser
    length: int = 0  # the run has at least as many steps, by its schedule


def is_heavy_decay(decay: float, as_in_adamw: bool) -> bool:
    """Enough to keep some networks from learning. AdamW's leaves room for weights of 1 / decay."""
    return decay >= (1 if as_in_adamw else 1e-3)


@dataclass(frozen=True, kw_only=True)
class Look:
    """The untrained network on its first batch, and the loss as a function of the output."""

    loss: float
    shape: tuple[int, ...] = ()  # of the output, if that is one array
    output: NDArray[Any] | None = None  # only its first rows, if it is large
    targets: Sequence[NDArray[Any]] = ()  # of every batch, if they are one array
    # Of any output that broadcasts to `shape`, against one batch's targets. NaN if it is refused.
    # None if the model computes its own loss.
    loss_of: Callable[[NDArray[Any], int], float] | None = None
    constant_losses: list[float] | None = None  # of the best constant on each batch, if known


class Wiring(NamedTuple):
    """The parameters that are meant to train, by name."""

    trainable: Sequence[str] = ()
    no_gradient: Sequence[str] = ()  # in any step so far
    not_optimised: Sequence[str] = ()


class Mend(NamedTuple):
    """Changes to try on the copy."""

    drop_activation: bool = False  # the last one
    add_activation: tuple[Activation, int] | None = None  # and its axis
    reshape_targets: bool = False  # to the output's shape
    rescale_targets: tuple[float, float] | None = None  # subtract the first, divide by the second
    standardise_inputs: bool = False
    optimise_all: bool = False
    drop_decay: bool = False

    def then(self, other: "Mend") -> "Mend":
        return self._replace(**{name: value for name, value in other._asdict().items() if value})


class Rehearsal(Protocol):
    @property
    def setup(self) -> Setup: ...

    def look(self) -> Look: ...

    def wiring(self) -> Wiring: ...

    def trial(self, mixes: bool = False) -> AbstractContextManager[TakeStep]:
        """From the start, with the same batches and random numbers every time. One at a time.

        `mixes` asks for the mixed losses, which may cost another forward pass.
        """

    def mended(self, mend: Mend) -> "Rehearsal | None":
        """None if the change cannot be made from outside the model."""
