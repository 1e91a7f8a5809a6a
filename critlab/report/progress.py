"""A run's progress on stderr: a bar in a terminal, and now and then a plain line in a log."""

import os
import sys
import time
from contextlib import suppress
from typing import Self

from critlab.formatting import Update, duration, number, printable
from critlab.session.live import Progress

_BAR_CELLS = 40
_REDRAW_SECONDS = 0.1
_FIRST_LOG_GAP, _LONGEST_LOG_GAP = 5.0, 600.0


class ProgressDisplay:
    """Call it with each `Progress`. It never fails: a run outlives its terminal."""

    def __init__(self, ascii: bool = False, unit: str = "step", brief: bool = False) -> None:
        """`brief` work mostly ends within seconds, and then leaves no line in a log."""
        self._terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        plain = ascii or not (sys.stderr.encoding or "").lower().startswith("utf")
        self._full, self._empty = "#-" if plain else "━─"
        self._unit, self._brief = unit, brief
        self._opened = time.monotonic()
        self._quiet_until = 0.0
        self._doing = ""
        self._logged = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._terminal:
            self._write("\r\x1b[K")

    def __call__(self, progress: Progress) -> None:
        if progress.alert:
            clear = "\r\x1b[K" if self._terminal else ""
            self._write(f"{clear}{progress.alert}\n")
            return
        now = time.monotonic()
        doing = "Paused" if progress.state == "paused" else printable(progress.activity)
        news = doing != self._doing and not (doing and progress.is_update)
        last = not doing and progress.step == progress.total_steps
        if progress.state in ("refused", "failed") or not (doing or progress.step):
            return
        # In a log, input that is refused at once should leave its one line and no other.
        is_quiet = self._brief or (progress.state == "starting" and doing)
        if is_quiet and now - self._opened < _FIRST_LOG_GAP and not self._terminal:
            return
        if now < self._quiet_until and not news and not last:
            return
        self._doing = doing
        if self._terminal:
            self._quiet_until = now + _REDRAW_SECONDS
            with suppress(OSError):
                width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
                self._write(f"\r{doing[:width] or self._bar(progress, width)}\x1b[K")
        elif (line := doing or self._figures(progress)) != self._logged:
            gap = max(_FIRST_LOG_GAP, (now - self._opened) / 5)
            self._quiet_until = now + min(gap, _LONGEST_LOG_GAP)
            self._logged = line
            self._write(f"{line}\n")

    def announce(self, activity: str) -> None:
        self(Progress(activity=activity, is_update=isinstance(activity, Update)))

    def _bar(self, progress: Progress, width: int) -> str:
        cells = min(_BAR_CELLS, width // 4)
        figures = self._figures(progress)[: width - cells - 1]
        full = cells * progress.step // (progress.total_steps or progress.step)
        return f"{self._full * full}\x1b[2m{self._empty * (cells - full)}\x1b[22m {figures}"

    def _figures(self, progress: Progress) -> str:
        total = progress.total_steps or progress.step
        parts = [f"{progress.step * 100 // total:3}%", f"{self._unit} {progress.step:,}/{total:,}"]
        if progress.train_loss is not None:
            parts.append(f"loss {number(progress.train_loss)}")
        if progress.seconds_left:
            parts.append(f"{duration(progress.seconds_left)} left")
        return "  ".join(parts)

    def _write(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()
