"""Compiled kernels, kept between runs.

A cache that is read-only, over quota or damaged costs only the time to compile.
"""

import functools
import hashlib
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_DEVICES = Path(__file__).parent
_DIGEST_BYTES = hashlib.sha256().digest_size


def cached(device: str, name: str, target: str, build: Callable[[], bytes]) -> bytes:
    """What `build` makes. Unlike machines share a home folder, so `target` must say all that
    decides the result besides the sources: the variant, the processor and the compiler."""
    if (code := recall(device, name, target)) is None:
        keep(device, name, target, code := build())
    return code


def recall(device: str, name: str, target: str) -> bytes | None:
    with suppress(OSError):
        path = _file(device, name, target)
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(path, code := stored[_DIGEST_BYTES:]):
            return code
    return None


def keep(device: str, name: str, target: str, code: bytes) -> None:
    path = _file(device, name, target)
    # Other workers may be looking for the same file, so it appears whole or not at all.
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_digest(path, code) + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _file(device: str, name: str, target: str) -> Path:
    return cache_folder(device) / f"{name}-{hashlib.sha256(target.encode()).hexdigest()[:16]}"


def _digest(path: Path, code: bytes) -> bytes:
    """Of the name too, so that one kernel's file is never run as another's."""
    return hashlib.sha256(path.name.encode() + code).digest()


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
