"""Kernels to cubins, kept on disk. Nothing here needs a GPU.

Numba makes NVVM's IR of a kernel's function, once for all its plans. That is the slow step, and it
holds the GIL. NVIDIA's compilers then make a cubin for each plan, on as many threads as there are.
"""

import functools
import re
import typing
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any, NamedTuple

import msgspec
from numba import cuda
from numba.core import event
from numba.cuda.compiler import _compile_pyfunc_with_fixup
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvvm

from critlab import machine
from critlab.core.devices.gpu import toolkit
from critlab.core.devices.gpu.kernel import Kernel, collector_paused
from critlab.core.devices.gpu.toolkit import Capability
from critlab.core.devices.kernel_cache import cached, keep, recall

_in_memory: dict[tuple[Kernel, Capability], bytes] = {}  # since the cache may be read-only


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes  # unlike PTX, it loads on a driver older than the compiler


@functools.cache
def compiler_versions() -> dict[str, str]:
    return {name: version(name) for name in ("numba", "numba-cuda")} | toolkit.versions()


def compiled(kernel: Kernel, capability: Capability) -> Compiled:
    compile_all([kernel], capability)
    return msgspec.msgpack.decode(_in_memory[kernel, capability], type=Compiled)


def compile_all(kernels: Iterable[Kernel], capability: Capability) -> None:
    """Kernels with plans go first, as they give the other threads most to do."""
    missing = []
    for kernel in sorted(kernels, key=lambda kernel: not kernel.plan):
        if code := _in_memory.get((kernel, capability)) or recall(*key_of(kernel, capability)):
            _in_memory[kernel, capability] = code
        else:
            missing.append(kernel)
    if not missing:
        return
    with event.trigger_event("numba:compile"), _pool() as pool:  # the event tells the user to wait
        builds = [
            pool.submit(_finish, kernel, _ir_of(kernel, capability), capability)
            for kernel in missing
        ]
        for kernel, build in zip(missing, builds, strict=True):
            _in_memory[kernel, capability] = build.result()
            keep(*key_of(kernel, capability), build.result())


@contextmanager
def _pool() -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(machine.threads())
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl+C would wait for them all


def key_of(kernel: Kernel, capability: Capability) -> tuple[str, str, str]:
    target = (kernel.variant, kernel.plan, kernel.threads, kernel.resident, capability)
    return "gpu", kernel.name, repr((*target, compiler_versions()))


def _ir_of(kernel: Kernel, capability: Capability) -> list[str]:
    """The modules of the kernel and of each device function."""
    return (_lower_once if kernel.plan else _lower)(kernel.function, capability)


@functools.cache
def _lower_once(function: Callable[..., None], capability: Capability) -> list[str]:
    def build() -> bytes:
        return msgspec.msgpack.encode(_lower(function, capability))

    stored = cached("gpu", function.__name__, repr((capability, compiler_versions())), build)
    return msgspec.msgpack.decode(stored, type=list[str])


def _lower(function: Callable[..., None], capability: Capability) -> list[str]:
    hints = typing.get_type_hints(function, include_extras=True)
    signature = tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")
    # Collecting garbage would take a third of the time.
    with global_compiler_lock, _compiling_for(capability), collector_paused():
        library, _ = _compile_pyfunc_with_fixup(
            function, signature, device=False, cc=capability, abi="numba", launch_bounds=(1, 1)
        )
        return list(library.llvm_strs)


def _finish(kernel: Kernel, modules: list[str], capability: Capability) -> bytes:
    """The PTX and the cubin, whose entry point has the kernel's own name."""
    for bound, value in (("maxntidx", kernel.threads), ("minctasm", kernel.resident)):
        modules = [ir.replace(f'"{bound}", i32 1 ', f'"{bound}", i32 {value} ') for ir in modules]
    if kernel.plan:
        modules = [*modules, _plan_module(kernel.plan)]
    ptx = nvvm.compile_ir(modules, opt=3, arch="compute_{}{}".format(*capability))
    ptx = ptx.decode().rstrip("\0")
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    ptx = re.sub(rf"\b{entry}", kernel.name, ptx)
    return msgspec.msgpack.encode(Compiled(ptx, toolkit.assemble(ptx, capability)[0]))


def _plan_module(plan: tuple[int, ...]) -> str:
    """Defines the function that `kernel.plan_reader` declares."""
    kind, values = f"[{len(plan)} x i64]", ", ".join(f"i64 {value:d}" for value in plan)
    head = f"define linkonce_odr {kind} @{type(plan).__name__}() alwaysinline"
    return f"{toolkit.EMPTY_MODULE}{head} {{ ret {kind} [{values}] }}\n"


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
