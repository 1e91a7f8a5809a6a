"""From Python functions to LLVM code, with Numba's front end alone.

`numba.njit` would optimise and assemble each function again in everything that calls it, and wrap
it for Python. Here a kernel and its helpers make one module, which is optimised once.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import binding
from numba import types
from numba.core import codegen, compiler
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

Function = TypeVar("Function", bound=Callable[..., Any])


class Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Only gathers the code of a function and of all that it calls."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.sources: dict[str, None] = {}  # an ordered set

    def add_ir_module(self, module: Any) -> None:
        self.sources[str(module)] = None

    def add_linking_library(self, library: Any) -> None:
        is_ours = isinstance(library, Library)
        self.sources |= library.sources if is_ours else {library.get_llvm_str(): None}

    def linked(self, entry: str) -> binding.ModuleRef:
        """One module, in which all but `entry` may be inlined and dropped."""
        module, *others = map(binding.parse_assembly, self.sources)
        for part in (module, *others):
            for function in part.functions:
                if not function.is_declaration and function.name != entry:
                    function.linkage = "weak_odr"
        for part in others:
            module.link_in(part)
        for function in module.functions:
            if not function.is_declaration and function.name != entry:
                function.linkage = "internal"
        return module


@functools.cache
def lowered(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Any:
    """Numba's result for arguments of these types. Its `library` is a `Library`."""
    flags = compiler.Flags()
    flags.error_model, flags.nrt, flags.forceinline = "numpy", False, True
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    contexts = cpu_target.typing_context, cpu_target.target_context
    library = Library(function.__name__)
    return compiler.compile_extra(*contexts, function, kinds, None, flags, {}, library)


def helper(function: Function) -> Function:
    """Make `function` callable from kernels too. It must allocate nothing."""

    @functools.wraps(function)
    def signature_of(*kinds: Any) -> Any:
        return lowered(function, kinds).signature

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = lowered(function, signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal_no_propagate(builder, result.fndesc, signature, args)[1]

    type_callable(function)(lambda _: signature_of)
    lower_builtin(function, types.VarArg(types.Any))(emit)
    return function
