"""NVIDIA's two compilers: NVVM makes PTX, and nvJitLink makes machine code of that.

They come in separate packages, and PyTorch pins only nvJitLink, so their versions often differ.
"""

import functools
import re

from cuda.bindings import nvjitlink, nvvm

Capability = tuple[int, int]

EMPTY_MODULE = """
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128\
-f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{i32 2, i32 0}
"""


@functools.cache
def versions() -> dict[str, str]:
    """Of the libraries that are really loaded, which no package's name can tell."""
    return {"NVVM": _nvvm_release(), "nvJitLink": "{}.{}".format(*nvjitlink.version())}


def _nvvm_release() -> str:
    """NVVM gives it only in the header of what it compiles."""
    program, source = nvvm.create_program(), EMPTY_MODULE.encode()
    try:
        nvvm.add_module_to_program(program, source, len(source), "empty")
        nvvm.compile_program(program, 0, [])
        ptx = bytearray(nvvm.get_compiled_result_size(program))
        nvvm.get_compiled_result(program, ptx)
    finally:
        nvvm.destroy_program(program)
    return str(re.findall(r"release (\d+\.\d+)", ptx.decode())[0])


class AssemblyError(RuntimeError):
    pass


def assemble(ptx: str, capability: Capability, *options: str) -> tuple[bytes, str]:
    """A cubin, and the assembler's log."""
    try:
        return _assemble(ptx, capability, options)
    except AssemblyError as error:
        # NVVM stamps PTX with its own version, though the kernels use nothing recent.
        known = re.search(r"Unsupported \.version .* current version is '([\d.]+)'", str(error))
        if not known:
            raise
    return _assemble(re.sub(r"\.version \S+", f".version {known[1]}", ptx), capability, options)


def _assemble(ptx: str, capability: Capability, options: tuple[str, ...]) -> tuple[bytes, str]:
    flags, source = ["-arch=sm_{}{}".format(*capability), *options], ptx.encode() + b"\0"
    linker = nvjitlink.create(len(flags), flags)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        log = bytearray(nvjitlink.get_info_log_size(linker) + 1)
        nvjitlink.get_info_log(linker, log)
        return bytes(cubin), log.decode().rstrip("\0")
    except nvjitlink.nvJitLinkError:
        log = bytearray(nvjitlink.get_error_log_size(linker) + 1)
        nvjitlink.get_error_log(linker, log)
        raise AssemblyError(log.decode().rstrip("\0")) from None
    finally:
        nvjitlink.destroy(linker)
