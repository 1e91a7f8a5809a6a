"""How many threads to use while other processes want the same cores.

A thread that loses its core in the middle of a task holds all the others up. So the threads count
the time for which they were awake and had no core: that is what others have taken.
"""

import math
import time
from collections.abc import Callable

_WINDOW = 0.1  # seconds of work for one judgement
_TOLERATED = 0.35  # cores. One busy process takes half a core, and a viewer far less.
_FIRST_REST, _LONGEST_REST = 0.1, 2.0  # seconds until all threads are tried again


class Crowding:
    def __init__(self, threads: int, clock: Callable[[], float] = time.perf_counter) -> None:
        self._threads = self._allowed = threads
        self._clock = clock
        self._rest, self._retry_at = _FIRST_REST, 0.0
        self._seconds = self._due = self._received = 0.0

    def run(self, work: Callable[[int], float], most: int) -> None:
        """Call `work` with the number of threads to keep busy. It returns the seconds they lost."""
        start = self._clock()
        if self._allowed < self._threads and start >= self._retry_at:
            self._allowed = self._threads
            self._seconds = self._due = self._received = 0.0
        lost = work(workers := min(self._allowed, most))
        if workers == 1:
            return
        seconds = self._clock() - start
        self._received += workers * seconds - lost
        self._seconds += seconds
        self._due += workers * seconds
        if self._seconds >= _WINDOW:
            self._judge(self._due / self._seconds, self._received / self._seconds)
            self._seconds = self._due = self._received = 0.0

    def _judge(self, threads: float, cores: float) -> None:
        if threads - cores > _TOLERATED:
            if self._allowed == self._threads:
                self._retry_at = self._clock() + self._rest
                self._rest = min(2 * self._rest, _LONGEST_REST)
            # Shared fairly, the cores are oversubscribed by this many threads.
            excess = threads * (threads / max(cores, _TOLERATED) - 1)
            self._allowed = max(1, round(threads) - math.ceil(excess - _TOLERATED))
        elif self._allowed == self._threads:
            self._rest = _FIRST_REST
