"""Refusing what would not fit, before it is allocated."""

import os

from critlab.errors import InputError

_SURELY_FITS = 64 << 20
_OVERHEAD = 100_000_000  # the compiler and libraries that are yet to load
# Set for a sweep's worker: the bytes that are its own, and those of all the workers together.
SHARE_VARIABLE = "CRITLAB_WORKER_MEMORY"


class OverShare(BaseException):
    """The run would fit if the sweep had fewer workers. No fault, so not for readers to catch."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


def require_memory(size: int, what: str, remedy: str) -> None:
    if size <= _SURELY_FITS:
        return
    from critlab.machine import own_memory, used_memory

    size += _OVERHEAD
    # Workers that start together would all find the same memory free.
    if SHARE_VARIABLE in os.environ:
        share, whole = map(int, os.environ[SHARE_VARIABLE].split())
        if share < (needed := used_memory() + size) <= whole:
            raise OverShare(needed)
    if size > (memory := own_memory()).free:
        raise InputError(f"{what} needs {size / 1e9:,.1f} GB of memory, and {memory}. {remedy}")
