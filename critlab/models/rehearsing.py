"""What the rehearsals of all frameworks share."""

import contextlib
import math
from collections.abc import Iterator

from critlab.errors import CritlabError, InputError
from critlab.models.batches import Batch
from critlab.models.inputs import arrays_in
from critlab.models.memory import is_out_of_memory
from critlab.models.model import ModelFailure

_MOST_FETCHED = 2**22  # values of an output


def first_rows(shape: tuple[int, ...]) -> int:
    """How many rows of an output are worth fetching from its device."""
    return max(1, _MOST_FETCHED // max(1, math.prod(shape[1:])))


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
            f"A training step failed on inputs of {inputs} and targets of {targets}"
            f" ({ModelFailure(error).said}). Your own loop would too, unless it prepares its"
            " batches: then pass them prepared."
        ) from error


def _described(arrays: object) -> str:
    types = ((str(each.dtype).removeprefix("torch."), each) for each in arrays_in(arrays))
    return ", ".join(f"{name} {tuple(each.shape)}" for name, each in types) or "nothing"
