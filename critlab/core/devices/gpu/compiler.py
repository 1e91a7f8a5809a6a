"""Kernels to cubins, kept on disk. Nothing here needs a GPU or touches the driver."""

import functools
import hashlib
import re
import tempfile
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from numba import cuda
from numba.core import event

from critlab.core.devices.gpu.kernel import Kernel
from critlab.core.devices.kernel_cache import cache_folder

Capability = tuple[int, int]


def cubin_file(kernel: Kernel, capability: Capability) -> Path:
    """The kernel's machine code. Unlike PTX, it loads on a driver older than the compiler."""
    key = repr((kernel.variant, capability, _compiler_versions())).encode()
    path = cache_folder("gpu") / f"{kernel.name}-{hashlib.sha256(key).hexdigest()[:16]}.cubin"
    if not path.exists():
        with event.trigger_event("numba:compile"):  # so that the user is told what the wait is for
            cubin, _ = assemble(ptx_of(kernel, capability), capability)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Other workers may be looking for the same file, so it appears whole or not at all.
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(cubin)
        Path(draft.name).replace(path)
    return path


def ptx_of(kernel: Kernel, capability: Capability) -> str:
    """PTX whose entry point has the kernel's own name."""
    hints = typing.get_type_hints(kernel.function, include_extras=True)
    signature = tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")
    with _compiling_for(capability):
        ptx, _ = cuda.compile_ptx(
            kernel.function,
            signature,
            cc=capability,
            launch_bounds=(kernel.threads, kernel.resident),
        )
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    return re.sub(rf"\b{entry}", kernel.name, ptx)


@contextmanager
def _compiling_for(capability: Capability) -> Iterator[None]:
    """numba-cuda would open a context of its own only to ask what to compile helpers for."""
    original = cuda.dispatcher.get_current_device
    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
    try:
        yield
    finally:
        cuda.dispatcher.get_current_device = original


def assemble(ptx: str, capability: Capability) -> tuple[bytes, str]:
    """A cubin, and the assembler's account of the registers and memory that it uses."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    arch = "sm_{}{}".format(*capability)
    options = LinkerOptions(arch=arch, ptxas_options="-v", verbose=True, no_cache=True)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    return bytes(linker.link("cubin").code), linker.get_info_log()


def _numba_type(hint: Any) -> Any:
    types = cuda.types
    if hint in (int, float):
        return types.int64 if hint is int else types.float32
    return types.CPointer(getattr(types, hint.__metadata__[0]))


@functools.cache
def _compiler_versions() -> tuple[str, ...]:
    return version("numba-cuda"), version("cuda-bindings")
