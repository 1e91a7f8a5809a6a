"""Times contenders side by side: each in its own process, taking turns."""

import importlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Collection
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

_TURN_SECONDS = 0.25


class Result(NamedTuple):
    seconds: float  # the median over the turns, for one unit of work
    check: Any  # what the contender computed, to compare with the others'
    peak_mb: float


def peak_mb() -> float:
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def _serve(pipe: Connection, maker: str, arguments: tuple[Any, ...]) -> None:
    """`maker` gives (check, work), and `work()` returns how many units it did."""
    module, function = maker.split(":")
    check, work = getattr(importlib.import_module(module), function)(*arguments)
    work()
    work()
    pipe.send(check)
    while pipe.recv():
        units, start = 0, time.perf_counter()
        while not units or time.perf_counter() - start < _TURN_SECONDS:
            units += work()
        pipe.send((time.perf_counter() - start) / units)
    pipe.send(peak_mb())


class _Contender:
    def __init__(self, maker: str, arguments: tuple[Any, ...], patience: float | None) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, maker, arguments))
        self._process.start()
        theirs.close()
        self._patience = patience
        self.answers: list[Any] = []  # its check, a time for each turn, and its peak memory

    def ask(self, *request: bool) -> str | None:
        """Why it gave no answer, if it gave none."""
        try:
            for each in request:
                self._pipe.send(each)
            if not self._pipe.poll(self._patience):
                return f"gave no answer in {self._patience:.0f} s"
            self.answers.append(self._pipe.recv())
        except (EOFError, OSError):
            return "crashed"
        return None

    def end(self) -> None:
        self._process.kill()
        self._process.join()


def contest(
    contenders: dict[str, tuple[str, tuple[Any, ...]]],
    turns: int,
    optional: Collection[str] = (),
    patience: float | None = None,
) -> dict[str, Result]:
    """Taking turns spreads a shared machine's slow spells evenly over the contenders.

    One that crashes, or is silent for `patience` seconds, ends the contest unless it is `optional`.
    """
    running: dict[str, _Contender] = {}

    def ask(name: str, *request: bool) -> None:
        if problem := running[name].ask(*request):
            running.pop(name).end()
            if name not in optional:
                sys.exit(f"{name} {problem}.")
            print(f"{name} {problem}, and is left out.", flush=True)

    try:
        for name, (maker, arguments) in contenders.items():
            running[name] = _Contender(maker, arguments, patience)
            ask(name)
        for another_turn in [True] * turns + [False]:
            for name in list(running):
                time.sleep(0.05)  # lets the last contender's threads stop spinning
                ask(name, another_turn)
    finally:
        for contender in running.values():
            contender.end()
    answers = {name: contender.answers for name, contender in running.items()}
    return {
        name: Result(statistics.median(times), check, peak)
        for name, (check, *times, peak) in answers.items()
    }
