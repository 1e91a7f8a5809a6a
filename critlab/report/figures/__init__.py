"""Figures, which need matplotlib. Only `require` may be imported without it."""

from importlib.util import find_spec

from critlab.errors import InputError


def require() -> None:
    if find_spec("matplotlib") is None:
        raise InputError("Figures need matplotlib, the `figures` extra: pip install matplotlib")
