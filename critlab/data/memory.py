"""Refusing what would not fit, before it is allocated."""

from critlab.errors import InputError

_SURELY_FITS = 64 << 20


def require_memory(size: int, what: str, remedy: str) -> None:
    if size <= _SURELY_FITS:
        return
    from critlab.machine import own_memory

    if size > (memory := own_memory()).free:
        raise InputError(f"{what} needs {size / 1e9:,.1f} GB of memory, and {memory}. {remedy}")
