"""The CPU's memory and launches, and the recording of both for replay."""

from collections.abc import Callable
from typing import Any

import numpy as np

from critlab.core.devices.cpu.compile import Kernel
from critlab.core.devices.cpu.memory import Pool, unowned
from critlab.core.devices.interface import Array

Tape = list[tuple[Kernel, list[Any]]]


class Runtime:
    def __init__(self) -> None:
        self._pool = Pool()
        self._tape: Tape | None = None

    def empty(self, shape: tuple[int, ...], dtype: type[np.generic] = np.float32) -> Array:
        return self._pool.empty(shape, dtype)

    def launch(self, kernel: Kernel, *args: Any) -> None:
        kernel(*args)
        if self._tape is not None:
            self._tape.append(
                (kernel, [unowned(a) if isinstance(a, np.ndarray) else a for a in args])
            )

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        """Records the launches once, so that later calls skip the Python around them."""
        tape: Tape = []
        private = Pool()  # a tensor that other work holds must never be replayed over

        def replay() -> None:
            if tape:
                for kernel, args in tape:
                    kernel(*args)
                return
            shared, self._pool, self._tape = self._pool, private, []
            try:
                work()
                tape.extend(self._tape)
            finally:
                self._pool, self._tape = shared, None

        return replay
