"""What each framework supplies: a model's outline, and Jacobian products on its own device."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from critlab.config import Config
from critlab.errors import InputError
from critlab.measure.subject import Floats, Observer, Outline
from critlab.models.cost import Cost
from critlab.session.records import Origin

Array = Any  # of the framework, on the model's device

HALF_PRECISION = "The model is in half precision, and was measured in float32."
RUNNING_STATISTICS = (
    "BatchNorm used its running statistics, as in evaluation. Training sees batch statistics,"
    " and a fresh network can look critical here when it is not: measure with training=True."
)


class NotBuilt(InputError):
    """The model makes its weights on its first call, and has not had it."""


class NotDivisible(Exception):
    """The model failed, or took another course, on a batch of critlab's making."""


@dataclass(frozen=True, kw_only=True)
class Choices:
    """How to measure a model. `critlab.probe` explains each one."""

    layers: Sequence[str] | None = None
    input: str | None = None
    training: bool | None = None
    head: Callable[[Array], Array] | None = None
    normalised: bool | None = None
    probes: int | None = None
    probe_inputs: int = Config.probe_inputs
    seed: int = Config.seed


@dataclass(frozen=True, kw_only=True)
class ModelOutline(Outline):
    starts_at_input: bool  # so that the first layer's chi is its gain
    cost: Cost
    notes: list[str]
    divisible: bool = True  # False: every pass must be the whole batch as given, `range(count)`


@dataclass(frozen=True)
class Arrays:
    """Reductions on a device, through any module with NumPy's function names.

    They are in the working precision, and are done again in float64 if that may be out of range.
    """

    module: Any
    send: Callable[[NDArray[Any]], Array]  # to the device, in the working precision
    widen: Callable[[Array], Array]
    fetch: Callable[[Array], NDArray[Any]]

    def dots(self, left: Array, right: Array) -> Floats:
        """Along the last axis."""

        def dots(left: Array, right: Array) -> Floats:
            return self.fetch(self.module.sum(left * right, -1))

        found = dots(left, right)
        if _in_range(found):
            return found.astype(np.float64)
        return dots(self.widen(left), self.widen(right))

    def mean_square(self, rows: Array) -> Floats:
        return self.dots(rows, rows) / int(rows.shape[-1])

    def keep(self, products: Array, rows: slice) -> Array:
        """Some rows of (probes, rows, values), copied if that lets the others be freed."""
        part = products[:, rows]
        return products if part.shape == products.shape else part * 1

    def gram(self, parts: Sequence[Array]) -> Floats:
        """(rows, probes, probes), from batches of probes shaped (probes, rows, values)."""

        def gram(by_row: Array) -> Floats:
            return self.fetch(self.module.matmul(by_row, self.module.swapaxes(by_row, 1, 2)))

        joined = self.module.concatenate(parts, 0) if len(parts) > 1 else parts[0]
        by_row = self.module.swapaxes(joined, 0, 1)
        found = gram(by_row)
        if _in_range(found.diagonal(axis1=1, axis2=2)):
            return found.astype(np.float64)
        return gram(self.widen(by_row))


ON_HOST = Arrays(np, np.asarray, lambda array: array.astype(np.float64), np.asarray)


def _in_range(sums: NDArray[Any]) -> bool:
    """Whether no product that counts in these sums can have overflowed or underflowed."""
    return sums.dtype == np.float64 or bool(((abs(sums) > 1e-24) & np.isfinite(sums)).all())


class ForwardPass(Protocol):
    """A model frozen at some rows of its inputs, dropout masks and batch statistics included.

    Vectors and their products are shaped (vectors, rows, values), and stay on the device.
    """

    q_input: Floats  # (rows,)
    q: Floats  # (layers, rows)
    outputs: Array  # (rows, values)

    def local(self, probes: Array, first: int) -> Iterable[Array]:
        """From `first` on, each layer's jvp or vjp with the leading values of `probes`.

        J and its transpose have the same singular values, so either gives the same measures.
        """

    def chained(self, tangents: Array) -> Iterable[Array]:
        """The jvp from the input to each layer's output."""

    def jvp(self, tangents: Array) -> Array: ...

    def vjp(self, cotangents: Array) -> Array:
        """Only where the outline `has_vjp`."""


class Adapter(Protocol):
    """A user's model with its probe inputs. It reads the weights afresh at each `held`."""

    framework: Origin

    @property
    def count(self) -> int:
        """Of probe inputs. It is final once there is an outline."""

    @property
    def divisible(self) -> bool:
        """As the outline has it."""

    @property
    def device(self) -> str: ...

    @property
    def arrays(self) -> Arrays: ...

    @property
    def outline(self) -> ModelOutline:
        """Only inside `held`."""

    def free_bytes(self) -> int | None:
        """The memory that its accelerator has left for measuring. None on a CPU."""

    def held(self) -> AbstractContextManager[None]:
        """Nothing that the model does inside this context outlasts it."""

    def forward(self, rows: range) -> ForwardPass:
        """Only inside `held`. The same rows get the same dropout masks every time.

        After `NotDivisible`, the outline says so, and measuring must start again.
        """

    def observe(self, observer: Observer, rows: range, shown: int, light: bool = False) -> None:
        """Only inside `held`. Of a pass over `rows`, the observer sees the first `shown`.

        If `light`, it may get only some of their positions, and it gets the peaks.
        """
