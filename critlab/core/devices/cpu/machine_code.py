"""From LLVM code to machine code for this CPU, which is kept on disk."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import llvmlite
import numba
from llvmlite import binding
from numba.core import codegen, event
from numba.core.compiler_lock import global_compiler_lock

from critlab.core.devices.kernel_cache import cached

ENTRY_NAME = "entry"
_CPU = numba.config.CPU_NAME or binding.get_host_cpu_name()
FEATURES: str = numba.config.CPU_FEATURES
if FEATURES is None:
    FEATURES = codegen.get_host_cpu_features()
_TRIPLE = binding.get_process_triple()
_TOOLCHAIN = f"{_TRIPLE} {_CPU} {FEATURES} {numba.__version__} {llvmlite.__version__}"

_engines: dict[tuple[str, str], binding.ExecutionEngine] = {}  # each keeps a function's code alive
# A child that was forked while another thread compiled would wait for that thread for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def address_of(name: str, variant: str, build: Callable[[], binding.ModuleRef]) -> int:
    """Of the function `ENTRY_NAME` in the module that `build` makes, if it is not cached."""

    def object_code() -> bytes:
        with event.trigger_event("numba:compile"), _without_collection():
            return _assembled(build())

    with global_compiler_lock:
        if (name, variant) not in _engines:
            code = cached("cpu", name, f"{variant} {_TOOLCHAIN}", object_code)
            engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _engines[name, variant] = engine
        return int(_engines[name, variant].get_function_address(ENTRY_NAME))


@contextmanager
def _without_collection() -> Iterator[None]:
    """The compiler makes so many objects that looking for garbage takes a sixth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _assembled(module: binding.ModuleRef) -> bytes:
    machine = _machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    # Kernels spell out their vectors, and LLVM's own tries would double the time to compile.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _machine() -> binding.TargetMachine:
    """A new one each time, since an engine takes its machine over."""
    codegen.initialize_llvm()
    target = binding.Target.from_triple(_TRIPLE)
    return target.create_target_machine(_CPU, FEATURES, jit=True)
