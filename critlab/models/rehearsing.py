"""What the rehearsals of all frameworks share."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from critlab.errors import CritlabError, InputError
from critlab.models.batches import Batch
from critlab.models.inputs import arrays_in
from critlab.models.memory import is_out_of_memory
from critlab.models.model import ModelFailure

_MOST_FETCHED = 2**22  # values of an output


def first_rows(shape: tuple[int, ...]) -> int:
    """How many rows of an output are worth fetching from its device."""
    return max(1, _MOST_FETCHED // max(1, math.prod(shape[1:])))


def standardised(batches: list[Batch]) -> list[Batch] | None:
    """A table column by column, and anything else as a whole. None unless inputs are one array."""
    if not all(len(getattr(each.inputs, "shape", ())) for each in batches):
        return None
    arrays = (each.inputs for each in batches)
    inputs = [np.asarray(each.float().cpu() if hasattr(each, "float") else each) for each in arrays]
    is_table = inputs[0].ndim == 2 and len({each.shape[1] for each in inputs}) == 1
    values = np.concatenate(inputs if is_table else [each.ravel() for each in inputs])
    mean, deviation = values.mean(0, np.float64), values.std(0, np.float64)
    deviation = np.where(deviation > 0, deviation, 1)
    return [
        batch._replace(inputs=((each - mean) / deviation).astype(np.float32))
        for batch, each in zip(batches, inputs, strict=True)
    ]


def with_mixed_targets(batch: Batch, target: Any) -> Batch | None:
    """Each sample has its neighbour's target. None unless that is one array of several rows."""
    rows = target.shape[0] if len(getattr(target, "shape", ())) else 0
    return batch._replace(target=target[np.arange(-1, rows - 1)]) if rows > 1 else None


@contextlib.contextmanager
def blaming_the_step(batch: Batch) -> Iterator[None]:
    try:
        yield
    except CritlabError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise CritlabError(
                "There is no memory for a training step beside a copy of the weights and the"
                " optimiser's state: pass smaller batches, or free some memory."
            ) from error
        inputs, targets = (_described(each) for each in (batch.inputs, batch.target))
        raise InputError(
            f"A training step failed on inputs of {inputs}{targets and ' and targets of '}{targets}"
            f" ({ModelFailure(error).said}). Your own loop would too, unless it prepares its"
            " batches: then pass them prepared."
        ) from error


def _described(arrays: object) -> str:
    types = ((str(each.dtype).removeprefix("torch."), each) for each in arrays_in(arrays))
    return ", ".join(f"{name} {tuple(each.shape)}" for name, each in types)
