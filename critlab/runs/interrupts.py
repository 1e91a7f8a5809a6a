"""Signals and stop requests, held back until a run can end cleanly."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from types import FrameType

_POLL_SECONDS = 0.05


class Interrupted(BaseException):
    """Raised only inside `Interrupts.interruptible`."""


class Interrupts:
    """Notes that the run should end. It hears nothing outside `listening`."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None  # the first to arrive
        self._requested = False
        self._interruptible = False

    @property
    def pending(self) -> bool:
        return self._requested or self.signal is not None

    @property
    def message(self) -> str:
        return f"Stopped by {self.signal.name}." if self.signal else "Stopped on request."

    @property
    def exit_status(self) -> int:
        """A stop request counts as SIGTERM: either way the run is not finished."""
        return 128 + (self.signal or signal.SIGTERM)

    @contextmanager
    def listening(self, stop_requested: Callable[[], bool]) -> Iterator[None]:
        """Take SIGINT and SIGTERM, and ignore SIGHUP. Python lets only its main thread do so."""
        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    hang_up = number == signal.SIGHUP
                    before = signal.signal(number, signal.SIG_IGN if hang_up else self._hear)
                    undo.callback(signal.signal, number, before or signal.SIG_DFL)
                done = threading.Event()
                relay = threading.Thread(target=self._relay, args=(stop_requested, done))
                relay.start()
                undo.callback(relay.join)
                undo.callback(done.set)
            yield

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """A slow stretch, such as compiling, that may be abandoned at any point."""
        try:
            self._interruptible = True
            if self.pending:
                raise Interrupted
            yield
        except Exception:
            # Libraries wrap what is raised in the midst of an import or a compilation.
            if self.pending:
                raise Interrupted from None
            raise
        finally:
            self._interruptible = False

    def _hear(self, number: int, frame: FrameType | None) -> None:
        if not self.pending:
            self.signal = signal.Signals(number)
        if self._interruptible and not _inside_llvm(frame):
            self._interruptible = False
            raise Interrupted

    def _relay(self, stop_requested: Callable[[], bool], done: threading.Event) -> None:
        """Knock on the main thread for as long as it stays in a stretch that it should leave."""
        while not done.wait(_POLL_SECONDS):
            self._requested = self._requested or stop_requested()
            if self.pending and self._interruptible:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _inside_llvm(frame: FrameType | None) -> bool:
    """LLVM calls back into Python through ctypes, which would print an exception and drop it."""
    modules = (str(caller.f_globals.get("__name__")) for caller, _ in walk_stack(frame))
    return any(module.startswith("llvmlite.binding") for module in modules)
