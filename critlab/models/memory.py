"""Running out of memory, as each framework reports it."""

import re

from critlab.errors import CritlabError

_TYPES = {"MemoryError", "OutOfMemoryError", "ResourceExhaustedError"}
# Drivers and their libraries reach Python as plain RuntimeErrors.
_WORDS = re.compile(r"out of memory|can't allocate memory|_ALLOC_FAILED")
_ACCELERATORS = re.compile(r"\b(cuda|cublas|cudnn|cupy|gpu|hip|mps|xpu)", re.IGNORECASE)


class OutOfMemory(CritlabError):
    def __init__(self, error: Exception) -> None:
        on_gpu = _ACCELERATORS.search(f"{type(error).__module__} {error}")
        super().__init__(
            f"The {'GPU' if on_gpu else 'machine'} ran out of memory while the model was measured."
            " Lower `probe_inputs` or `probes`, pass shorter or smaller inputs, or free some memory"
            f"{' on the card' if on_gpu else ''}."
        )


def is_out_of_memory(error: Exception) -> bool:
    if any(kind.__name__ in _TYPES for kind in type(error).__mro__):
        return True
    return isinstance(error, RuntimeError) and bool(_WORDS.search(str(error)))
