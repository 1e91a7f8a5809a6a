"""Kernels to cubins, kept on disk. Nothing here needs a GPU."""

import functools
import pickle
import re
import subprocess
import sys
import typing
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any, NamedTuple

import msgspec
from numba import cuda
from numba.core import event

from critlab import machine
from critlab.core.devices.gpu import toolkit
from critlab.core.devices.gpu.kernel import Kernel, collector_paused
from critlab.core.devices.gpu.toolkit import Capability
from critlab.core.devices.kernel_cache import cached, recall

_KERNELS_PER_PROCESS = 3  # a helper takes about as long to start as to compile this many
_MOST_HELPERS = 7


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes  # unlike PTX, it loads on a driver older than the compiler


@functools.cache
def compiler_versions() -> dict[str, str]:
    return {name: version(name) for name in ("numba", "numba-cuda")} | toolkit.versions()


def compiled(kernel: Kernel, capability: Capability) -> Compiled:
    def build() -> bytes:
        with event.trigger_event("numba:compile"):  # so that the user is told what the wait is for
            ptx = _ptx_of(kernel, capability)
            return msgspec.msgpack.encode(Compiled(ptx, toolkit.assemble(ptx, capability)[0]))

    return msgspec.msgpack.decode(cached(*_key(kernel, capability), build), type=Compiled)


def compile_all(kernels: Iterable[Kernel], capability: Capability) -> None:
    """Fill the cache, on as many cores as are worth it. Numba compiles on one in each process.

    Helpers work from the end of the list, and this process from its start. It takes from the cache
    what they have done and never waits for them, so a helper that fails does no harm.
    """
    missing = [kernel for kernel in kernels if recall(*_key(kernel, capability)) is None]
    count = min(machine.threads() - 1, len(missing) // _KERNELS_PER_PROCESS - 1, _MOST_HELPERS)
    if count < 1:
        return
    with ExitStack() as helpers:
        for first in range(count):
            helper = helpers.enter_context(
                subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                )
            )
            helpers.callback(helper.kill)
            assert helper.stdin is not None
            with suppress(BrokenPipeError):
                helper.stdin.write(pickle.dumps((missing[::-1][first::count], capability)))
        for kernel in missing:
            compiled(kernel, capability)


def _key(kernel: Kernel, capability: Capability) -> tuple[str, str, str]:
    return "gpu", kernel.name, repr((kernel.variant, capability, compiler_versions()))


def _ptx_of(kernel: Kernel, capability: Capability) -> str:
    """PTX whose entry point has the kernel's own name."""
    hints = typing.get_type_hints(kernel.function, include_extras=True)
    signature = tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")
    with _compiling_for(capability), collector_paused():  # it would take a third of the time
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


def _numba_type(hint: Any) -> Any:
    types = cuda.types
    if hint in (int, float):
        return types.int64 if hint is int else types.float32
    return types.CPointer(getattr(types, hint.__metadata__[0]))


def _help() -> None:
    kernels, capability = pickle.load(sys.stdin.buffer)
    for kernel in kernels:
        compiled(kernel, capability)


if __name__ == "__main__":
    _help()
