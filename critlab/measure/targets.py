"""What a network is asked to predict, and the loss of the best answer that ignores the input."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from critlab.measure.rehearsal import Activation, Look

Array = NDArray[Any]

_MOST_ONE_HOT = 2**22  # values
_FITTING_BATCHES = 4  # on which the forms of a constant are compared
_ALIKE = 1e-3  # of the difference that another output makes to a loss
_EDGE = 1e-4  # keeps a probability from 0 and 1


class Task(NamedTuple):
    """`labels` are class numbers, `classes` shares that sum to 1, `binary` zeros and ones.

    With `pairs`, the loss compares the outputs with each other, as in metric learning.
    """

    kind: Literal["labels", "classes", "binary", "values", "pairs", "unknown"]
    axis: int = -1  # of the classes, in the output

    @property
    def classifies(self) -> bool:
        return self.kind in ("labels", "classes", "binary")


def task_of(look: Look) -> Task:
    if not look.targets or not look.shape:
        return Task("unknown")
    target, shape = look.targets[0], look.shape
    if target.size == math.prod(shape):
        target = target.reshape(shape)
        for axis in _class_axes(shape):
            if target.min() >= 0 and np.allclose(target.sum(axis), 1, atol=1e-3):
                return Task("classes", axis)
        is_binary = all(((each == 0) | (each == 1)).all() for each in look.targets)
        return Task("binary" if is_binary else "values")
    if _compares_outputs(look):
        return Task("pairs")
    if not all((each == np.round(each)).all() for each in look.targets[:_FITTING_BATCHES]):
        return Task("unknown")
    fitting = [
        Task("labels", axis)
        for axis in _class_axes(shape)
        if target.size * shape[axis] == math.prod(shape) and target.max() < shape[axis]
    ]
    if len(fitting) > 1 and (loss_of := look.loss_of) and math.prod(shape) <= _MOST_ONE_HOT:
        fitting.sort(key=lambda task: loss_of(right_answer(look, task), 0))
    return fitting[0] if fitting else Task("unknown")


def _compares_outputs(look: Look) -> bool:
    """Distances and products between outputs are the same if all change their sign."""
    if not look.loss_of or math.prod(look.shape) > _MOST_ONE_HOT:
        return False
    size = max(1.0, float(np.abs(look.targets[0]).max()))
    one, other = size * (1 + np.random.default_rng(0).standard_normal((2, *look.shape)))
    loss, negated, unlike = (look.loss_of(each, 0) for each in (one, -one, other))
    return abs(loss - negated) < _ALIKE * abs(loss - unlike)


def _class_axes(shape: tuple[int, ...]) -> list[int]:
    """Classes come last, or second as PyTorch's losses have them."""
    return [
        axis
        for axis in dict.fromkeys((len(shape) - 1, 1))
        if 0 < axis < len(shape) and shape[axis] > 1
    ]


def right_answer(look: Look, task: Task) -> Array:
    """The first batch's targets in the output's shape, one-hot if they are labels."""
    target, shape = look.targets[0], look.shape
    if task.kind != "labels":
        return target.reshape(shape).astype(np.float64)
    labels = target.reshape([1 if axis == task.axis else size for axis, size in enumerate(shape)])
    return np.asarray(labels == _along(np.arange(shape[task.axis]), task.axis, len(shape)), float)


def normalised_along(output: Array, axis: int) -> Activation | None:
    """Whether the output is that of a softmax along this axis."""
    if output.shape[axis] == 1:
        return None
    if output.min() >= 0 and np.allclose(output.sum(axis), 1, atol=0.02):
        return "softmax"
    is_logarithm = output.max() <= 0 and np.allclose(np.exp(output).sum(axis), 1, atol=0.02)
    return "log_softmax" if is_logarithm else None


def constant_losses(look: Look, task: Task) -> list[float] | None:
    """For each batch. The constant is fitted on other batches, so that it gains nothing by luck."""
    targets, loss_of = look.targets, look.loss_of
    if look.constant_losses or not targets:
        return look.constant_losses
    others = [targets[1::2] or targets, targets[::2]]
    if loss_of is None or look.output is None:
        return _label_entropies(targets, others) if loss_of is None else None
    # A mean near 0 or 1 may have a logarithm or a logit in only one half.
    forms = list(zip(*(_constants(look, task, part) for part in others), strict=False))

    def losses(form: int, count: int) -> list[float]:
        return [loss_of(forms[form][batch % 2], batch) for batch in range(count)]

    fitting = min(_FITTING_BATCHES, len(targets))
    totals = np.array([sum(losses(form, fitting)) for form in range(len(forms))])
    if not np.isfinite(totals).any():
        return None
    found = losses(int(np.where(np.isfinite(totals), totals, np.inf).argmin()), len(targets))
    return found if np.isfinite(found).all() else None


def _constants(look: Look, task: Task, targets: Sequence[Array]) -> Iterator[Array]:
    """In each form that a loss may want: as it is, as a logarithm and as a logit."""
    assert look.output is not None
    if task.kind == "labels":
        shares = _shares(targets, look.shape[task.axis])
        mean = _along(shares, task.axis, len(look.shape))
    elif task.kind not in ("pairs", "unknown") and (
        alike := _of_one_shape(targets, look.targets[0])
    ):
        mean = np.concatenate(alike).mean(0, np.float64).reshape(look.shape[1:] or ())[None]
    else:
        yield look.output.mean(0, keepdims=True)
        return
    # A loss on log-probabilities would reward any other form with less than its true minimum.
    if (
        task.kind in ("labels", "classes")
        and normalised_along(look.output, task.axis) == "log_softmax"
    ):
        yield np.log(mean.clip(min=_EDGE**2))
        return
    yield mean
    if mean.min() >= 0:
        yield np.log(mean.clip(min=_EDGE**2))
    if mean.min() >= 0 and mean.max() <= 1:
        share = mean.clip(_EDGE, 1 - _EDGE)
        yield np.log(share / (1 - share))


def _of_one_shape(targets: Sequence[Array], like: Array) -> list[Array]:
    return [each for each in targets if each.shape[1:] == like.shape[1:]]


def _label_entropies(
    targets: Sequence[Array], others: Sequence[Sequence[Array]]
) -> list[float] | None:
    """A model that computes its own loss from whole numbers is taken to use a cross-entropy."""
    if targets[0].dtype.kind not in "iu":
        return None
    classes = max(int(each.max()) for each in targets) + 1
    if not 1 < classes <= _MOST_ONE_HOT:
        return None
    surprises = [-np.log(_shares(part, classes)) for part in others]
    by_batch = [surprises[batch % 2][each[each >= 0]] for batch, each in enumerate(targets)]
    return [float(each.mean()) if each.size else 0.0 for each in by_batch]


def _shares(targets: Sequence[Array], classes: int) -> Array:
    """Of each class, with half a count for each. Labels out of range are padding."""
    labels = np.concatenate([each.ravel() for each in targets]).astype(np.int64)
    counts = np.bincount(labels[(labels >= 0) & (labels < classes)], minlength=classes) + 0.5
    return np.asarray(counts / counts.sum())


def _along(values: Array, axis: int, dimensions: int) -> Array:
    return values.reshape([-1 if each == axis else 1 for each in range(dimensions)])
