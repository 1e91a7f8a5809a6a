"""What goes wrong in watching is said once, and never ends the training."""

import warnings

from critlab.errors import describe_failure
from critlab.session.live import LockLost


class Failures:
    """A context manager that turns errors into a warning."""

    def __init__(self) -> None:
        self.step = 0
        self.notes: list[str] = []  # for the session
        self.lock_lost = ""  # why nothing more can be recorded
        self._warned = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self.warn(error)
        return isinstance(error, Exception)

    def warn(self, error: Exception) -> None:
        if isinstance(error, LockLost):
            self.lock_lost = str(error)
        if not self._warned:
            self._warned = True
            self.notes.append(f"Watching failed at step {self.step}: {describe_failure(error)}")
            said = f"critlab: {self.notes[-1]} Training goes on."
            warnings.warn(said, RuntimeWarning, stacklevel=5)
