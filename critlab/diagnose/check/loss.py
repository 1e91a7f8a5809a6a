"""What is wrong between the output, the targets and the loss.

The loss is never inspected. It is given made-up outputs, such as the right answer as probabilities
and as logits, so a loss of the user's own is judged as a library's is.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from critlab.activations import BOUNDS, RECTIFIERS
from critlab.formatting import counted, listed, number, percent, printable
from critlab.measure.rehearsal import Activation, Look, Mend, Wiring
from critlab.measure.targets import Array, Task, normalised_along, right_answer
from critlab.session.records import Severity

Form = Literal["logits", "probabilities", "log_probabilities"]

_LARGE_TARGET, _SMALL_TARGET = 30, 1e-2  # a root mean square, and a deviation
_MISMATCH = 10  # between the sizes of the targets and of the output
_FAR = 3  # of the targets' deviations, from the output
_LARGE_OUTPUT = 3  # above which the network is to blame for that
_OUT_OF_RANGE = 0.05  # of the targets
_FEWEST_ROWS = 8


class Flaw(NamedTuple):
    """A warning becomes a fault if the network does not learn."""

    code: str
    severity: Severity
    evidence: str
    remedy: str
    mend: Mend | None = None
    change: str = ""  # what the mend does, as in "without the softmax"
    has_floor: bool = True  # or the loss can fall with nothing learned


DECAY = Flaw(
    "decay_too_high",
    "warning",
    "The pull on the weights outweighs the loss's gradient: without it, the copy learned more.",
    "Turn the weight decay or the regularisers off, or make them far weaker.",
    change="without the weight decay",
)


def loss_flaws(look: Look, task: Task, activation: str | None) -> Iterator[Flaw]:
    """`activation` is the function that the output comes straight from."""
    yield from _sorted_targets(look, task)
    if not _can_be_tested(look, task):
        return
    tests = _Tests(look, task, activation)
    with np.errstate(all="ignore"):
        by_form = tests.output_form if task.classifies else tests.output_range
        yield from filter(None, (tests.target_shape(), by_form(), tests.target_scale()))


def far_targets(look: Look, task: Task) -> Flaw | None:
    """Not far enough from the output to be a flaw in itself, but a cause of a slow start."""
    if not _can_be_tested(look, task):
        return None
    with np.errstate(all="ignore"):
        return _Tests(look, task, None).far_targets()


def _can_be_tested(look: Look, task: Task) -> bool:
    if look.output is None or look.output.shape != look.shape or not look.loss_of:
        return False
    return bool(look.targets and task.kind != "pairs" and np.isfinite(look.output).all())


def wiring_flaws(wiring: Wiring) -> Iterator[Flaw]:
    def which(names: list[str]) -> str:
        if len(names) == len(wiring.trainable):
            return "any parameter"
        return f"{len(names)} of {counted(len(wiring.trainable), 'parameter')}: {_named(names)}"

    if not wiring.trainable:
        text = "Every parameter is frozen."
        yield Flaw("no_gradient", "fault", text, "Unfreeze those that should train.")
        return
    if names := list(wiring.no_gradient):
        yield Flaw(
            "no_gradient",
            "fault" if len(names) == len(wiring.trainable) else "warning",
            f"In no step did a gradient reach {which(names)}.",
            "Look for a layer that is never called, a detach, or an argmax before the loss. Freeze"
            " what is not meant to train.",
        )
    if names := [name for name in wiring.not_optimised if name not in wiring.no_gradient]:
        has_none = len(wiring.not_optimised) == len(wiring.trainable)
        yield Flaw(
            "not_optimised",
            "fault" if has_none else "warning",
            "The optimiser has none of this model's parameters."
            if has_none
            else f"The optimiser lacks {which(names)}.",
            "Make the optimiser from this model's parameters, after its last layer is replaced."
            " Freeze what is not meant to train.",
            Mend(optimise_all=True),
            "with all parameters in the optimiser",
        )


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(values**2))


def _named(names: list[str]) -> str:
    return printable(listed(names))


def _sorted_targets(look: Look, task: Task) -> Iterator[Flaw]:
    labels = [each for each in look.targets if each.size == len(each) >= _FEWEST_ROWS]
    if not task.classifies or len(labels) < len(look.targets) - 1 or not labels:
        return
    # With rare positives most batches have none. Those that do are mixed, however.
    values = [np.unique(each) for each in labels]
    pure = [each[0] for each in values if len(each) == 1]
    if len(pure) == len(labels) or (len(set(pure)) > 1 and len(pure) > len(labels) / 2):
        evidence = f"In {len(pure)} of the first {len(labels)} batches, all labels are the same."
        yield Flaw("sorted_targets", "warning", evidence, "Shuffle the data, and check its labels.")


class _Tests:
    def __init__(self, look: Look, task: Task, activation: str | None) -> None:
        assert look.output is not None
        self._look, self._task, self._activation = look, task, activation
        self._output, self._target = look.output.astype(np.float64), look.targets[0]

    def _loss(self, output: Array) -> float:
        assert self._look.loss_of
        return self._look.loss_of(output, 0)

    @cached_property
    def _right(self) -> Array:
        return right_answer(self._look, self._task)

    def target_shape(self) -> Flaw | None:
        output, target, kind = self._output, self._target, self._task.kind
        shapes = f"The output has the shape {output.shape} and the targets {target.shape}"
        if output.shape == target.shape:
            return None
        if output.size == target.size:
            other = np.roll(self._right, 1, 0)
            if np.allclose(other, self._right) or not self._is_blind(self._right, other):
                return None
            evidence = f"{shapes}, so the loss compares each output with every sample's target."
            remedy = f"Reshape the targets to {(-1, *output.shape[1:])}."
            mend = Mend(reshape_targets=True)
            return Flaw("target_shape", "fault", evidence, remedy, mend, "with reshaped targets")
        if kind == "labels":
            if not self._is_blind(self._right, np.roll(self._right, 1, self._task.axis)):
                return None
            evidence = f"{shapes}, and the loss is the same whichever class the output names."
            remedy = "Use a cross-entropy that takes class numbers, or make the targets one-hot."
            return Flaw("target_shape", "fault", evidence, remedy)
        narrow, wide = sorted((output, target), key=np.size)
        if wide.ndim != 2 or narrow.shape not in ((len(wide),), (len(wide), 1)):
            return None
        if not self._is_blind(output, np.flip(output, -1)) or output.ndim == 1:
            return None
        evidence = f"{shapes}, so one value is compared with all {wide.shape[1]} columns."
        return Flaw(
            "target_shape", "warning", evidence, "Give the model one output for each target."
        )

    def _is_blind(self, one: Array, other: Array) -> bool:
        return math.isclose(self._loss(one), self._loss(other), rel_tol=1e-4)

    @cached_property
    def _expected(self) -> Form | None:
        """What the loss takes."""
        right = self._right

        def as_logits(size: float) -> float:
            return self._loss(size * (2 * right - 1))

        def as_probabilities(answer: Array, edge: float) -> float:
            return self._loss(answer.clip(edge, 1 - edge))

        far, farther = as_logits(20), as_logits(40)
        if farther < 1.5 * far < 0:
            return "log_probabilities"
        wrong = 1 - right if self._task.kind == "binary" else np.roll(right, 1, self._task.axis)
        is_logarithmic = as_probabilities(wrong, 1e-6) > 1.5 * as_probabilities(wrong, 1e-3) > 0
        if is_logarithmic:
            return "probabilities"
        best = as_probabilities(right, 1e-6)
        is_short = best > 0.2 * as_probabilities(wrong, 1e-6)
        return "logits" if is_short and min(map(as_logits, (1.5, 3, 6))) < 0.85 * best else None

    def output_form(self) -> Flaw | None:
        expected, axis, output = self._expected, self._task.axis, self._output
        is_binary = self._task.kind == "binary"
        last = (None if is_binary else normalised_along(output, axis)) or self._activation
        needed: Activation | None = None
        if expected == "probabilities":
            needed = "sigmoid" if is_binary else "softmax"
        elif expected == "log_probabilities":
            needed = "log_softmax"
        mend = Mend(drop_activation=bool(last), add_activation=needed and (needed, axis))
        if not is_binary and not normalised_along(output, axis):
            for other in range(output.ndim):
                if kind := normalised_along(output, other):
                    return self._wrong_axis(kind, other, mend._replace(drop_activation=True))
        if expected == "logits" and last and last != "log_softmax":
            return self._activation_on_logits(last, mend)
        in_range = output.min() >= 0 and output.max() <= 1
        is_fine = last == needed or (expected == "probabilities" and last and in_range)
        if not needed or is_fine:
            return None
        if expected == "probabilities" and in_range:  # as far as one batch shows
            return None
        if expected == "probabilities":
            evidence = (
                f"The loss takes probabilities, and the output runs from {number(output.min(), 2)}"
                f" to {number(output.max(), 2)}. What is outside 0 to 1 gets no gradient."
            )
            remedy = f"Use the loss for logits (from_logits=True), or end the model in a {needed}."
        else:
            given = "probabilities" if last == "softmax" else "scores that nothing normalises"
            evidence = f"The loss takes log-probabilities, as nll_loss does, and gets {given}."
            remedy = "End the model in a log_softmax, or give its logits to cross_entropy."
        severity: Severity = "warning" if last == "softmax" else "fault"
        if expected == "probabilities":  # unless the loss normalises, any large output satisfies it
            has_floor = self._loss(np.ones_like(output)) > 1e-3
        else:
            has_floor = bool(last and last not in RECTIFIERS)
        return Flaw(
            "loss_mismatch", severity, evidence, remedy, mend, f"with a {needed}", has_floor
        )

    def _wrong_axis(self, kind: str, axis: int, mend: Mend) -> Flaw:
        classes = self._task.axis
        evidence = (
            f"The model ends in a {kind} over axis {axis}{', the samples' if not axis else ''},"
            f" and the classes are along axis {classes}."
        )
        if mend.add_activation:
            remedy, change = f"Use a {mend.add_activation[0]} over axis {classes}.", "on that axis"
        else:
            remedy, change = f"Remove the {kind}: the loss takes logits.", f"without the {kind}"
        return Flaw("output_activation", "warning", evidence, remedy, mend, change)

    def _activation_on_logits(self, last: str, mend: Mend) -> Flaw:
        remedy = f"Remove the last {last}, and give the loss the logits."
        if last in RECTIFIERS:
            off = percent(float(np.mean(self._output <= 0)))
            evidence = f"The model ends in a {last}, which is off for {off} of the logits."
        elif not math.isclose(self._loss(self._output), self._look.loss, rel_tol=1e-2):
            evidence = (
                f"The model ends in a {last}, and the loss is told that it gets logits. The"
                " framework makes up for that only as long as nothing comes between the two."
            )
            remedy = f"Set from_logits=False, or remove the last {last}."
        else:
            low, high = BOUNDS.get(last, (0, 1))
            floor = number(self._loss(low + (high - low) * self._right))
            again = "applies its own" if last in ("softmax", "sigmoid") else "takes logits"
            evidence = (
                f"The model ends in a {last}, and the loss {again}. So the loss cannot fall below"
                f" {floor}, and wrong answers that are confident get little gradient."
            )
        return Flaw("output_activation", "warning", evidence, remedy, mend, f"without the {last}")

    @cached_property
    def _fits_values(self) -> bool:
        """Whether the output is meant to equal the targets, and not to be their logarithm, say."""
        if self._task.kind != "values":
            return False
        right = self._right
        return all(self._loss(right) < self._loss(other) for other in (right / 2, right * 2))

    def output_range(self) -> Flaw | None:
        last = self._activation
        if not last or not self._fits_values:
            return None
        low, high = BOUNDS.get(last, (0, 1) if last == "softmax" else (0, math.inf))
        outside = float(np.mean((self._target < low - 0.2) | (self._target > high + 0.2)))
        if outside < _OUT_OF_RANGE:
            return None
        evidence = (
            f"The model ends in a {last}, which cannot reach {percent(outside)} of the targets."
        )
        remedy = f"Remove the last {last}, or scale the targets into its range."
        mend = Mend(drop_activation=True)
        return Flaw("output_activation", "warning", evidence, remedy, mend, f"without the {last}")

    def target_scale(self) -> Flaw | None:
        if self._task.kind != "values":
            return None
        values, span = self._values, self._span
        mean, deviation, low, high = values.mean(), values.std(), values.min(), values.max()
        if (low < 0 or high > 1) and low < high and self._has_no_floor():
            evidence = f"{span}, and the loss takes them for shares from 0 to 1. It has no minimum."
            mend = Mend(rescale_targets=(low, high - low))
            remedy = "Scale the targets to run from 0 to 1."
            return Flaw(
                "target_scale", "fault", evidence, remedy, mend, "with scaled targets", False
            )
        size, output = math.hypot(mean, deviation), _rms(self._output)
        is_large = size > max(_LARGE_TARGET, _MISMATCH * output)
        is_small = deviation < min(_SMALL_TARGET, output / _MISMATCH)
        return self._unscaled() if is_large or is_small else None

    def far_targets(self) -> Flaw | None:
        if self._task.kind != "values" or _rms(self._output) > _LARGE_OUTPUT:
            return None
        is_far = _rms(self._output - self._right) > _FAR * self._values.std()
        return self._unscaled() if is_far else None

    @cached_property
    def _values(self) -> Array:
        return np.concatenate([each.ravel() for each in self._look.targets[:8]]).astype(float)

    @property
    def _span(self) -> str:
        return f"The targets run from {number(self._values.min())} to {number(self._values.max())}"

    def _unscaled(self) -> Flaw | None:
        mean, deviation, output = self._values.mean(), self._values.std(), _rms(self._output)
        if not deviation or not self._fits_values:
            return None
        evidence = f"{self._span}, and the output starts at a size of {number(output, 2)}."
        remedy = (
            f"Standardise the targets: subtract {number(mean)} and divide by {number(deviation)}."
        )
        mend = Mend(rescale_targets=(mean, deviation))
        return Flaw("target_scale", "warning", evidence, remedy, mend, "with standardised targets")

    def _has_no_floor(self) -> bool:
        """As a binary cross-entropy on logits has, if a target is outside 0 to 1."""
        side = np.sign(self._right - 0.5)
        near, far = self._loss(100 * side), self._loss(200 * side)
        return far < 1.5 * near < 0 < self._loss(0 * side)
