"""What the estimators need from a network: Jacobian products, already reduced on its device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from critlab.session.records import Layer

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Responses:
    """How one layer answers independent ±1 probes v, at each of some inputs.

    `local` and `chained` hold the squared norms ‖Jv‖², shaped (inputs, probes), or where Gram
    matrices were asked for, the products Jv_i · Jv_j, shaped (inputs, probes, probes).
    """

    q: Floats  # (inputs,): mean square of the layer's output
    local: Floats  # J is this layer's own Jacobian
    chained: Floats  # J runs from the network's input to this layer's output


@dataclass(frozen=True)
class Spectrum:
    """The singular values of ∂output/∂input at each of some inputs."""

    values: Floats  # (inputs, count), largest first
    effective_rank: Floats  # (inputs,)


class Subject(Protocol):
    """A network held at fixed probe inputs. It draws the same probes every time it is asked."""

    @property
    def layers(self) -> Sequence[Layer]: ...

    @property
    def n_input(self) -> int:
        """The number of values in one input."""

    @property
    def input_q(self) -> Floats:
        """The mean square of each probe input."""

    def respond(self, inputs: range, probes: int, gram: bool) -> Iterator[Responses]:
        """Each layer's responses in turn. The subject bounds its own memory by chunking."""

    def spectra(self) -> Iterator[Spectrum]:
        """The spectrum at the probe inputs, a chunk at a time; nothing if there is none."""
