"""How often a watched training loop can afford a snapshot."""

import contextlib
import time
from collections.abc import Iterator

# Of the training time. The rest of a promised 5% is for misjudging the last snapshot's cost.
_SHARE = 0.04


class Pace:
    """Allows a snapshot when it and the one at the end keep watching within its share of time."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._spent = self._latest = 0.0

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
