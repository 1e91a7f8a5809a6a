"""Where compiled kernels are kept between runs."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba.core import event
from platformdirs import user_cache_path

_DEVICES = Path(__file__).parent
COMPILE_EVENT = "numba:compile"


@functools.cache
def cache_folder(device: str) -> Path:
    """A folder named after every source that the kernels of `device` ("cpu", "gpu") compile.

    Numba checks only a kernel's own file, so it would run stale code after a helper has changed.
    """
    shared = [_DEVICES.parent / "activations.py", _DEVICES / "interface.py", _DEVICES / "maths.py"]
    digest = hashlib.sha256()
    for source in shared + sorted((_DEVICES / device).glob("*.py")):
        digest.update(source.read_bytes())
    return user_cache_path("critlab") / "kernels" / f"{device}-{digest.hexdigest()[:16]}"


@contextmanager
def caching_in(folder: Path, numba_config: Any) -> Iterator[None]:
    """Kernels defined in this block are cached in `folder`; the user's own are left alone."""
    previous, numba_config.CACHE_DIR = numba_config.CACHE_DIR, str(folder)
    try:
        yield
    finally:
        numba_config.CACHE_DIR = previous


class _CompileNotice(event.Listener):  # type: ignore[misc]
    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce = announce

    def on_start(self, _: object) -> None:
        self._announce("Compiling kernels (first time only)")

    def on_end(self, _: object) -> None:
        pass


@contextmanager
def announcing_compiles(announce: Callable[[str], None]) -> Iterator[None]:
    """Says so if a kernel in this block is not in the cache yet."""
    with event.install_listener(COMPILE_EVENT, _CompileNotice(announce)):
        yield
