"""Where compiled kernels are kept between runs."""

import functools
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

_DEVICES = Path(__file__).parent


@functools.cache
def cache_folder(device: str) -> Path:
    """A folder named after every source that the kernels of `device` ("cpu", "gpu") compile.

    Numba checks only a kernel's own file, so it would run stale code after a helper has changed.
    """
    shared = [
        _DEVICES.parents[1] / "activations.py",
        _DEVICES / "interface.py",
        _DEVICES / "maths.py",
    ]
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
