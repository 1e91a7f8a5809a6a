"""Times contenders side by side: each in its own process, taking turns."""

import importlib
import multiprocessing
import statistics
import time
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


def contest(contenders: dict[str, tuple[str, tuple[Any, ...]]], turns: int) -> dict[str, Result]:
    """Taking turns spreads a shared machine's slow spells evenly over the contenders."""
    context = multiprocessing.get_context("spawn")
    pipes, checks, processes = {}, {}, []
    for name, (maker, arguments) in contenders.items():
        pipes[name], theirs = context.Pipe()
        processes.append(context.Process(target=_serve, args=(theirs, maker, arguments)))
        processes[-1].start()
        theirs.close()
        checks[name] = pipes[name].recv()
    times: dict[str, list[float]] = {name: [] for name in pipes}
    for _ in range(turns):
        for name, pipe in pipes.items():
            time.sleep(0.05)  # lets the last contender's threads stop spinning
            pipe.send(True)
            times[name].append(pipe.recv())
    results = {}
    for (name, pipe), process in zip(pipes.items(), processes, strict=True):
        pipe.send(False)
        results[name] = Result(statistics.median(times[name]), checks[name], pipe.recv())
        process.join()
    return results
