"""Keeps probes from drawing on the random streams that training uses."""

import contextlib
import functools
import random
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

# A function, the object it closes over, that object's list of layers, a layer, its generator.
_SEARCH_DEPTH = 6
_LONGEST_SEARCHED = 1000

Rewind = Callable[[], object]


@contextlib.contextmanager
def borrowed(streams: Iterable[object], seed: int) -> Iterator[None]:
    """Inside, these streams and the global ones start from `seed`. After, they are as they were."""
    with contextlib.ExitStack() as stack:
        for offset, stream in enumerate([random, np.random, *streams]):
            stack.callback(_reseed(stream, (seed * 1009 + offset) % 2**32))
        yield


def _reseed(stream: Any, seed: int) -> Rewind:
    if isinstance(stream, np.random.Generator):
        bits = stream.bit_generator
        rewind = functools.partial(setattr, bits, "state", bits.state)
        bits.state = type(bits)(seed).state
        return rewind
    if hasattr(stream, "getstate"):
        rewind = functools.partial(stream.setstate, stream.getstate())
    else:
        rewind = functools.partial(stream.set_state, stream.get_state())
    (getattr(stream, "manual_seed", None) or stream.seed)(seed)
    return rewind


def streams_in(holders: Iterable[object], *more_types: type) -> list[object]:
    """The generators that these functions and objects can reach."""
    kinds = (np.random.Generator, np.random.RandomState, random.Random, *more_types)
    seen: dict[int, object] = {}
    level = list(holders)
    for _ in range(_SEARCH_DEPTH):
        fresh = {id(each): each for each in level if id(each) not in seen}
        seen |= fresh
        level = [held for each in fresh.values() for held in _held_by(each)]
    found = (each for each in seen.values() if issubclass(type(each), kinds))
    return [each for each in found if not isinstance(each, random.SystemRandom)]


def _held_by(holder: Any) -> Iterable[object]:
    kind = type(holder)
    if kind is types.FunctionType:
        cells = []
        for cell in holder.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                cells.append(cell.cell_contents)
        named = [holder.__globals__.get(name) for name in holder.__code__.co_names]
        return [*cells, *named, *(holder.__defaults__ or ())]
    if kind is types.MethodType:
        return [holder.__self__, holder.__func__]
    if kind is functools.partial:
        return [holder.func, *holder.args, *holder.keywords.values()]
    if kind in (list, tuple, dict):
        held = holder.values() if kind is dict else holder
        return held if len(held) <= _LONGEST_SEARCHED else ()
    if issubclass(kind, type | types.ModuleType):
        return ()
    methods = [vars(kind).get(name) for name in ("__call__", "forward", "call")]
    return [*getattr(holder, "__dict__", {}).values(), *methods]
