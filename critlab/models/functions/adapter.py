"""Hand-written networks: one NumPy or CuPy function for each layer, by central differences."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from critlab.errors import InputError
from critlab.formatting import listed
from critlab.measure.subject import Observer
from critlab.models.cost import Cost
from critlab.models.functions.differences import Differences, Function, normalises
from critlab.models.functions.steps import FINEST, LARGEST_ERROR, Step
from critlab.models.inputs import ProbeInputs
from critlab.models.interface import Array, Arrays, Choices, ModelOutline
from critlab.models.names import distinct, matching_names, measured_note
from critlab.models.streams import borrowed, streams_in
from critlab.session.records import Layer, Origin, Structure

_TRIAL_ROWS = 16
_MOST_FAN_IN = 1024


class FunctionsAdapter:
    divisible = True

    def __init__(
        self, model: Sequence[Function] | Mapping[str, Function], inputs: Any, choices: Choices
    ) -> None:
        functions = list(model.values() if isinstance(model, Mapping) else model)
        self._functions = [*functions, choices.head] if choices.head else functions
        if not functions or not all(map(callable, self._functions)):
            raise InputError(
                "There is nothing to measure: pass one function for each layer, from a batch of"
                " activations to the next, such as [lambda h: np.tanh(h @ w1), ...]."
            )
        if not hasattr(inputs, "shape"):
            raise InputError(
                "A list of functions takes one array of inputs, a row for each sample."
            )
        self._names = list(map(str, model)) if isinstance(model, Mapping) else _names(functions)
        self._chosen = matching_names(self._names, choices.layers or ["*"], self._names)
        self._has_head, self._seed = choices.head is not None, choices.seed

        xp = sys.modules["cupy"] if type(inputs).__module__.startswith("cupy") else np
        self._inputs = ProbeInputs(inputs, choices.probe_inputs, lambda x: xp.array(x, np.float64))
        self.count = self._inputs.count
        self.framework: Origin = "numpy" if xp is np else "cupy"
        self.device = "cpu" if xp is np else f"gpu:{inputs.device.id}"
        self.arrays = Arrays(
            xp,
            send=lambda values: xp.asarray(values).astype(np.float64),
            widen=lambda array: array,
            fetch=getattr(xp, "asnumpy", np.asarray),
        )
        self._streams = streams_in(self._functions)
        self._blas = ThreadpoolController().select(user_api="blas")
        self._threads: int | None = None

    def free_bytes(self) -> int | None:
        xp = self.arrays.module
        if xp is np:
            return None
        return int(xp.cuda.Device().mem_info[0] + xp.get_default_memory_pool().free_bytes())

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._threads = max((pool["num_threads"] for pool in self._blas.info()), default=None)
        vars(self).pop("_steps", None)  # the weights may have changed
        with np.errstate(all="ignore"):
            yield

    @functools.cached_property
    def _steps(self) -> list[Step]:
        """For each function's differences."""
        steps = []
        for name, stage in zip([*self._names, "head"], self._trial_stages(), strict=False):
            if not stage.repeats():
                raise InputError(
                    f"{name} draws random numbers from a generator that critlab cannot hold still."
                    " Pass the function with its dropout or noise turned off."
                )
            steps.append(stage.find_step())
            if steps[-1].error > LARGEST_ERROR:
                raise InputError(
                    f"{name} has no slope to measure: its output moves in jumps that are large for"
                    " these activations, as under a sign or coarse rounding. Pass the function"
                    " without the rounding, as its gradient takes it."
                )
        return steps

    def _trial_stages(self) -> list[Differences]:
        return self._stages(range(min(self.count, _TRIAL_ROWS)))

    @property
    def outline(self) -> ModelOutline:
        notes = _step_notes(dict(zip([*self._names, "head"], self._steps, strict=False)))
        return replace(self._outline, notes=self._outline.notes + notes)

    @functools.cached_property
    def _outline(self) -> ModelOutline:
        stages = self._trial_stages()
        sizes = [math.prod(each.shape[1:]) for each in (stages[0].at, *(s.value for s in stages))]
        names = [self._names[index] for index in self._chosen]
        notes = [measured_note(names)]
        if skipped := [name for name in self._names if name not in names]:
            notes.append(f"Skipped: {listed(skipped)}.")
        if not self._has_head:
            notes.append("With no head=, the singular values are those of the last layer's output.")
        norms = [i for i in range(self._chosen[-1] + 1) if normalises(stages[i], self._steps[i])]
        structure = Structure(
            normalised_layers=sum(index <= max(norms, default=-1) for index in self._chosen),
            classes=stages[-1].value.shape[-1] if stages[-1].value.ndim > 1 else 1,
            has_head=self._has_head or self._chosen[-1] < len(stages) - 1,
            mixing="batch_norm" if norms else "other",
        )
        weights = sum(min(a * b, _MOST_FAN_IN * b) for a, b in pairwise(sizes))
        return ModelOutline(
            layers=[Layer(self._names[i], sizes[i], sizes[i + 1]) for i in self._chosen],
            n_input=sizes[0],
            n_output=sizes[-1],
            normalised=bool(norms),
            structure=structure,
            starts_at_input=self._chosen[0] == 0,
            has_vjp=False,
            # Each difference calls a layer twice in float64, taken to be dense.
            cost=Cost(4 * weights, sum(sizes), len(stages), weights),
            notes=notes,
        )

    def forward(self, rows: range) -> "_Chain":
        return _Chain(self._stages(rows), self._steps, self._chosen, self.arrays)

    def observe(self, observer: Observer, rows: range, shown: int, light: bool = False) -> None:
        stages, fetch = self._stages(rows), self.arrays.fetch
        observer.input(fetch(stages[0].at[:shown]))
        for layer, index in enumerate(self._chosen):
            values = fetch(stages[index].value[:shown])
            observer.output(layer, values, has_tokens=False)
            if values.ndim == 2 and (activation := _likely_activation(values)):
                observer.activation(layer, activation, values)
        observer.output(len(self._chosen), fetch(stages[-1].value[:shown]), has_tokens=False)

    def _stages(self, rows: range) -> list[Differences]:
        signal, stages = self._inputs.take(rows), []
        for index in range(len(self._functions)):
            call = functools.partial(self._call, index)
            stages.append(Differences(call, signal, self.arrays.module))
            signal = stages[-1].value
        return stages

    def _call(self, index: int, batch: Array) -> Array:
        """With the same dropout mask each time, and the threads that the estimators set aside."""
        seed = (self._seed + index) % 2**32
        with (
            borrowed(self._streams, seed),
            _borrowed_cupy_stream(self.arrays.module, seed),
            self._blas.limit(limits=self._threads),
        ):
            result = self._functions[index](batch)
        result = result[0] if isinstance(result, tuple) else result
        if getattr(result, "shape", ())[:1] != batch.shape[:1]:
            name = [*self._names, "The head"][index]
            got = f"shape {result.shape}" if hasattr(result, "shape") else type(result).__name__
            raise InputError(
                f"{name} must return an array with a row for each sample: for {len(batch)} samples"
                f" it gave {got}."
            )
        return result


def _step_notes(steps: dict[str, Step]) -> list[str]:
    notes = []
    if rough := {name: step for name, step in steps.items() if step.size > FINEST}:
        errors = [step.error for step in rough.values()]
        notes.append(
            f"Rounding, as in float32 or coarser, widened the differences of {listed(list(rough))}:"
            f" chi is good to about {_percent(max(errors))}, and the last gain to"
            f" {_percent(sum(errors))}."
        )
    if jumping := [name for name, step in steps.items() if step.skips_jumps]:
        notes.append(
            f"The output of {listed(jumping)} has jumps too large to average over. Only the slope"
            " between them is measured, in which a rounded branch counts for nothing."
        )
    return notes


def _percent(error: float) -> str:
    """With a margin, since the error was found at a few rows and in one direction."""
    return f"{max(1, math.ceil(150 * error))}%"


def _likely_activation(values: NDArray[Any]) -> str | None:
    """A function cannot be looked into, so its range has to tell."""
    low, high = values.min(), values.max()
    if low == 0 and high != 1:
        return "relu"
    if low >= -1 and high <= 1:
        return "tanh" if low < 0 else "sigmoid"
    return None


def _names(functions: Sequence[Callable[..., Any]]) -> list[str]:
    names = [getattr(function, "__name__", "") for function in functions]
    if all(map(str.isidentifier, names)) and names == distinct(names):
        return names
    return [f"layer{number}" for number in range(1, len(functions) + 1)]


@contextlib.contextmanager
def _borrowed_cupy_stream(xp: Any, seed: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if xp is not np:
            stack.callback(xp.random.set_random_state, xp.random.get_random_state())
            xp.random.set_random_state(xp.random.RandomState(seed))
        yield


class _Chain:
    """Tangents go through one layer at a time, so that a chaotic net cannot outgrow the step."""

    def __init__(
        self, stages: list[Differences], steps: list[Step], chosen: list[int], arrays: Arrays
    ) -> None:
        def q(batch: Array) -> Any:
            return arrays.mean_square(batch.reshape(len(batch), -1))

        self._stages, self._steps, self._chosen = stages, steps, chosen
        self.outputs = stages[-1].value.reshape(len(stages[-1].value), -1)
        self.q_input = q(stages[0].at)
        self.q = np.array([q(stages[index].value) for index in chosen])

    def local(self, probes: Array, first: int) -> Iterator[Array]:
        for index in self._chosen[first:]:
            stage = self._stages[index]
            yield stage.jvp(probes[:, :, : stage.at[0].size], self._steps[index])

    def chained(self, tangents: Array) -> Iterator[Array]:
        for index, stage in enumerate(self._stages[: self._chosen[-1] + 1]):
            tangents = stage.jvp(tangents, self._steps[index])
            if index in self._chosen:
                yield tangents

    def jvp(self, tangents: Array) -> Array:
        for stage, step in zip(self._stages, self._steps, strict=True):
            tangents = stage.jvp(tangents, step)
        return tangents

    def vjp(self, cotangents: Array) -> Array:
        raise TypeError("Finite differences give no vjp.")
