"""How often a watched training loop can afford a snapshot."""

import contextlib
import time
from collections.abc import Callable, Iterator

_SHARE = 0.013  # of the training time, for all readings
_LEAST_SHARE = 0.003  # for snapshots, however much the light readings take
# For copying the weights in case a step is the last.
_COPYING_SHARE, _FREE_COPYING_SECONDS = 0.002, 0.3


class Pace:
    """Allows a snapshot when it and the one at the end keep watching within its share of time."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._full = self._light = self._latest = self._copying = 0.0

    @contextlib.contextmanager
    def charged(self, light: bool = False) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            if light:
                self._light += time.monotonic() - start
            else:
                self._latest = time.monotonic() - start
                self._full += self._latest

    def allows(self) -> bool:
        training = time.monotonic() - self._began - self._full - self._light
        allowed = max(_SHARE * training - self._light, _LEAST_SHARE * training)
        return self._full + 2 * self._latest <= allowed

    def copy_if_affordable(self, copy: Callable[[], None]) -> None:
        start = time.monotonic()
        if self._copying <= max(_FREE_COPYING_SECONDS, _COPYING_SHARE * (start - self._began)):
            copy()
            self._copying += time.monotonic() - start
