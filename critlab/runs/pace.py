"""How often a watched training loop can afford a snapshot."""

import contextlib
import time
from collections.abc import Callable, Iterator

# Of the training time. The rest of a promised 5% is for misjudging the last snapshot's cost.
_SHARE = 0.04
# For copying the weights in case a step is the last.
_COPYING_SHARE, _FREE_COPYING_SECONDS = 0.005, 1.0


class Pace:
    """Allows a snapshot when it and the one at the end keep watching within its share of time."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._spent = self._latest = self._copying = 0.0

    @contextlib.contextmanager
    def charged(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self._latest = time.monotonic() - start
            self._spent += self._latest

    def allows(self) -> bool:
        training = time.monotonic() - self._began - self._spent
        return self._spent + 2 * self._latest <= _SHARE * training

    def copy_if_affordable(self, copy: Callable[[], None]) -> None:
        start = time.monotonic()
        if self._copying <= max(_FREE_COPYING_SECONDS, _COPYING_SHARE * (start - self._began)):
            copy()
            self._copying += time.monotonic() - start
