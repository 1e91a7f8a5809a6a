"""Tells the user when the wait is for the compiler."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from numba.core import event


class _Announcer(event.Listener):  # type: ignore[misc]
    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce = announce

    def on_start(self, _: object) -> None:
        self._announce("Compiling kernels (once: they are kept for later runs)")

    def on_end(self, _: object) -> None:
        """The next announcement or report takes this one's place."""


def announcing_compilation(announce: Callable[[str], None]) -> AbstractContextManager[object]:
    """Kernels that come from the cache announce nothing."""
    return event.install_listener("numba:compile", _Announcer(announce))  # type: ignore[no-any-return]
