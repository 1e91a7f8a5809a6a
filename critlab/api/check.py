"""`critlab.check`."""

import numbers
from contextlib import nullcontext
from typing import Any

from critlab.api.user_models import Reading
from critlab.errors import InputError
from critlab.report.progress import ProgressDisplay
from critlab.runs.check.search import FEWEST_STEPS
from critlab.runs.check.user_model import Training, check_model


def check(
    model: Any,
    data: Any,
    loss: Any = None,
    optimizer: Any = None,
    *,
    scheduler: Any = None,
    max_grad_norm: float | None = None,
    batch_size: int | None = None,
    total_steps: int | None = None,
    steps: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Reading:
    """Say whether a PyTorch or Keras model will train as it is set up, by training a copy briefly.

    data: (inputs, targets), a DataLoader, a tf.data.Dataset, or a list of batches. A batch may be
        a dict, with its targets under "labels".
    loss: a function of the output and the targets. Unset: the compiled one, or the model's own.
    optimizer: the one that you train with, or a list of those that share the loss. Unset: the
        compiled one, a LightningModule's own, or Adam.
    scheduler: a PyTorch scheduler. The highest rate that it reaches is checked.
    max_grad_norm: what your PyTorch loop gives `clip_grad_norm_`, if it clips.
    batch_size: for data that has no batches yet. Unset: 64, or 32 for Keras.
    total_steps: the length of your run. Unset: one epoch or the schedule's, and at least 400 steps.
    steps: of a trial at one rate. A check takes about five times as many in all. Unset: 16, and up
        to 64 for very small batches or rare positives.

    The result has the `verdict`, `suggested_lr`, `lr_range` and `needs_warmup`. The model, the
    optimiser, the data's order and all random streams are left as they were. `options` are those
    of `probe`.
    """
    _require_whole(steps, "steps", FEWEST_STEPS)
    _require_whole(batch_size, "batch_size", 1)
    _require_whole(total_steps, "total_steps", 1)
    if max_grad_norm is not None and not (
        isinstance(max_grad_norm, int | float) and max_grad_norm > 0
    ):
        raise InputError(f"`max_grad_norm` must be a number above 0, not {max_grad_norm!r}.")
    training = Training(loss, optimizer, scheduler, batch_size, total_steps, max_grad_norm)
    with ProgressDisplay(brief=True) if progress else nullcontext() as display:
        return Reading._of_session(check_model(model, data, training, steps, options, display))


def _require_whole(value: object, name: str, least: int) -> None:
    if value is not None and (not isinstance(value, numbers.Integral) or int(value) < least):
        raise InputError(f"`{name}` must be a whole number from {least}, not {value!r}.")
