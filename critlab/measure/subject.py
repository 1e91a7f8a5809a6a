"""What the estimators need from any network: Jacobian products at fixed inputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from critlab.measure.rademacher import Rademacher
from critlab.session.records import Layer, Structure

Floats = NDArray[np.float64]
# On the host, shaped (vectors, inputs, values): each input has vectors of its own.
Vectors = NDArray[Any]

FULLY_PROBED_INPUTS = 16
OBSERVED_INPUTS = 64
_PAIRS_FOR_CHI = 768
SAMPLED_WEIGHTS = 1024


class Image(NamedTuple):
    """How the values of one input make a picture."""

    shape: tuple[int, ...]
    channel_axis: int


@dataclass(frozen=True, kw_only=True)
class Outline:
    layers: list[Layer]
    n_input: int  # values in one input
    n_output: int
    normalised: bool  # whether the signal passes through a norm
    structure: Structure
    image: Image | None = None  # set where the outputs are class scores that can be mapped
    has_vjp: bool = True


class Budget(Protocol):
    """How much of a subject a snapshot can afford to measure."""

    inputs: int
    fully_probed: int  # the first so many inputs get `probes` probes, and give Gram matrices
    probes: int
    few_probes: int  # for each of the other inputs
    spectrum_inputs: int
    spectrum_passes: int  # the most products that the spectrum may take at one input
    spectrum_chunk: int  # the most inputs to take it at together

    def chunk_size(self, probes: int, gram: bool) -> int:
        """The most inputs to linearize at once."""


def probes_for_chi(probes: int, inputs: int) -> int:
    """For each input, as many as bring chi's sampling error to about 0.3%."""
    return min(probes, math.ceil(_PAIRS_FOR_CHI / inputs))


class LayerProducts(NamedTuple):
    """One layer's products with independent Rademacher vectors v, reduced on the device.

    They are the squared norms ‖Jv‖², shaped (inputs, probes), or where Gram matrices were asked
    for, the inner products Jv_i · Jv_j, shaped (inputs, probes, probes).
    """

    q: Floats  # (inputs,): mean square of the layer's output
    local: Floats  # J is this layer's own Jacobian
    chained: Floats  # J runs from the network's input to this layer's output


class Linearization(Protocol):
    """A network at some of its probe inputs, with dropout masks and batch statistics held."""

    @property
    def q_input(self) -> Floats: ...

    def layer_products(self, probes: Rademacher, gram: bool) -> Iterator[LayerProducts]: ...

    def outputs(self) -> NDArray[Any]:
        """Shaped (inputs, values)."""

    def jvp(self, tangents: Vectors) -> Vectors:
        """With J = ∂output/∂input."""

    def vjp(self, cotangents: Vectors) -> Vectors: ...


class Observer(Protocol):
    """Is shown one forward pass on the host, the input first, with the inputs along axis 0.

    The layer after the last is the head, and its output is the network's.
    """

    def input(self, values: NDArray[Any]) -> None: ...

    def output(self, layer: int, values: NDArray[Any], has_tokens: bool) -> None:
        """With tokens, `values` is shaped (inputs, tokens, features)."""

    def activation(self, layer: int, kind: str, values: NDArray[Any]) -> None:
        """What an activation function gave, with the units along the last axis."""

    def peak(self, layer: int, value: float) -> None:
        """The largest value of one of the layer's tensors, which need not be shown."""

    def attention(self, layer: int, logits: NDArray[Any]) -> None: ...

    def weight(self, layer: int, root_mean_square: float, sample: NDArray[Any] | None) -> None:
        """A matrix or kernel comes with its first `SAMPLED_WEIGHTS`, and a norm's gamma without."""


class Subject(Protocol):
    """A network and its probe inputs. A linearization reads the weights afresh."""

    @property
    def outline(self) -> Outline: ...

    @property
    def budget(self) -> Budget: ...

    def linearize(self, inputs: range) -> Linearization: ...

    def observe(self, observer: Observer) -> None:
        """At the first `OBSERVED_INPUTS`, or as many as there are and fit."""


class Trial(NamedTuple):
    """At one layer's output."""

    gain: float  # per unit, from the network's input
    q: float


class Rescalable(Subject, Protocol):
    """A subject whose weights can be scaled."""

    @property
    def rescalable(self) -> Sequence[int]:
        """The layers that have weights of their own."""

    @property
    def compound(self) -> Sequence[int]:
        """The layers with enough matrices for one of them to be a shortcut around the rest."""

    @property
    def stages(self) -> Sequence[range]:
        """All the layers, in the shortest runs that can be measured without running the rest."""

    def q_input(self, inputs: range) -> float: ...

    def rescale(self, layer: int, scale: float) -> None:
        """Set this layer's weights to `scale` times their first values."""

    def trial(self, stage: range, probes: Rademacher) -> list[Trial]:
        """Stages are tried in order and with the same probes, so earlier work may be kept."""


def chunks(inputs: range, size: int) -> Iterator[range]:
    return (inputs[start : start + size] for start in range(0, len(inputs), size))
