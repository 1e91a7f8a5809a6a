"""How a program ends, as far as a function that runs at its exit can tell."""

import dis
import sys
import threading


def is_interactive() -> bool:
    """Whether the program outlives its errors, as a prompt or a notebook does."""
    ipython = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)
    return hasattr(sys, "ps1") or ipython() is not None


class Program:
    """Made while the program runs, and asked at its exit."""

    def __init__(self) -> None:
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        while frame.f_back:
            frame = frame.f_back
        self._outermost = frame

    def uncaught_error(self) -> BaseException | None:
        return None if is_interactive() else getattr(sys, "last_value", None)

    def called_exit(self) -> bool:
        """Python keeps the status of `sys.exit` to itself, but not that the code was cut short."""
        code, index = self._outermost.f_code.co_code, self._outermost.f_lasti
        return not is_interactive() and not dis.opname[code[index]].startswith("RETURN")
