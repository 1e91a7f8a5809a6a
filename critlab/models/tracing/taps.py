"""The tensors that are read in a traced pass, and how they get to an observer."""

import math
from dataclasses import dataclass
from typing import Literal

from critlab.activations import RECTIFIERS
from critlab.measure.subject import Observer
from critlab.models.interface import Array, Arrays
from critlab.models.tracing.dataflow import Key

# A light reading takes about so many values of a tensor off its device, at no fewer positions.
_LIGHT_VALUES, _FEWEST_POSITIONS = 2**16, 8


@dataclass(frozen=True)
class Tap:
    """A tensor to read in every pass."""

    key: Key
    batch_axis: int
    size: int  # values for one sample


@dataclass(frozen=True)
class Observed:
    """A tensor to show to an `Observer`."""

    layer: int
    role: Literal["input", "output", "tokens", "activation", "product"]
    tap: Tap
    activation: str = ""
    unit_axis: int = -1


@dataclass(frozen=True)
class Showing:
    """Of a pass over `rows` samples, the observer sees the first `shown`."""

    observer: Observer
    arrays: Arrays
    rows: int
    shown: int
    light: bool

    def tensor(self, observed: Observed, values: Array) -> None:
        observer, xp, fetch = self.observer, self.arrays.module, self.arrays.fetch
        if self.light and observed.role != "input":
            # Other tensors may hold a mask's minus infinity.
            sizes = xp.abs(values) if observed.role == "product" else values
            observer.peak(observed.layer, float(fetch(xp.amax(sizes))))
        if observed.role == "product":
            return
        values = xp.moveaxis(values, observed.tap.batch_axis, 0)
        values = xp.moveaxis(values, observed.unit_axis, -1)
        units = values.shape[-1] if len(values.shape) > 1 else 1
        values = xp.reshape(values, (self.rows, -1, units))[: self.shown]
        if observed.activation in RECTIFIERS:  # only a unit's largest value tells
            values = xp.amax(values, 1)[:, None]
        values = fetch(self._thinned(values))
        if observed.role == "input":
            observer.input(values)
        elif observed.role == "activation":
            observer.activation(observed.layer, observed.activation, values)
        else:
            observer.output(observed.layer, values, has_tokens=observed.role == "tokens")

    def attention(self, layer: int, logits: Array) -> None:
        xp, fetch = self.arrays.module, self.arrays.fetch
        if self.light:
            self.observer.peak(layer, float(fetch(xp.amax(logits))))
        queries = xp.reshape(logits, (1, -1, logits.shape[-1]))
        self.observer.attention(layer, fetch(self._thinned(queries)))

    def _thinned(self, values: Array) -> Array:
        """Of (samples, positions, units), evenly spaced positions."""
        samples, positions, units = map(int, values.shape)
        stride = positions // max(_FEWEST_POSITIONS, _LIGHT_VALUES // (samples * units))
        if not self.light or stride < 2:
            return values
        while math.gcd(stride, positions) > 1:  # or it would keep to one row of every picture
            stride -= 1
        return values[:, ::stride]
