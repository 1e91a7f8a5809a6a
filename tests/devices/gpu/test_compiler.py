"""Every kernel compiles for an H100, to machine code with none of the usual slow traps."""

import pickle
import re

import psutil
import pytest

pytest.importorskip("numba_cuda", reason="NVIDIA's compilers are not installed")

from critlab.activations import ACTIVATIONS
from critlab.core.devices import kernel_cache
from critlab.core.devices.gpu import (
    activation,
    compiler,
    convolution,
    pooling,
    reductions,
    samples,
    toolkit,
    training,
    weight_gradient,
)
from critlab.core.devices.gpu.activation import IN_PARTS, WHOLE
from critlab.core.devices.gpu.convolution import Geometry
from critlab.core.devices.gpu.kernel import Kernel
from critlab.core.devices.maths import UPDATE_RULES
from tests.run.small import wait_until

H100 = (9, 0)
STACK = Geometry((14, 14, 16), (14, 14, 16), 3, 1)
WIDE = Geometry((28, 28, 64), (28, 28, 64), 3, 1)
# Sums that need float64's range, and the two powers that one thread of each CTA finds for Adam.
USE_FLOAT64 = {"squared_norms", "gram", "hold_sums", "hold_gain", "update"}


def convolve(shape, back):
    return convolution.convolve(shape, convolution.choose_tiling(shape, False, 132), back)


KERNELS = [
    *(
        value
        for module in (pooling, reductions, samples, training, weight_gradient)
        for value in vars(module).values()
        if isinstance(value, Kernel)
    ),
    convolve(STACK, back=False),
    convolve(WIDE, back=True),
    convolve(Geometry((13, 10, 45), (13, 10, 100), 3, 1), back=True),
    weight_gradient.weight_gradient(WIDE, weight_gradient.choose_tiling(64, 9 * 64 + 1), True),
    *(training.update(rule) for rule in UPDATE_RULES),
    *(activation.activate(WHOLE, name, True) for name in ACTIVATIONS),
    *(activation.differentiate(WHOLE, name, True, True) for name in ACTIVATIONS),
    activation.differentiate(WHOLE, "gelu", True, False),
    activation.activate(IN_PARTS, "relu", False),
    activation.differentiate(IN_PARTS, "relu", False, False),
    activation.part_moments(IN_PARTS),
    activation.activate(IN_PARTS, "tanh", True),
    activation.part_projections(IN_PARTS, "tanh", True),
    activation.differentiate(IN_PARTS, "tanh", True, True),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_a_kernel_compiles_to_float32_in_registers(kernel, monkeypatch):
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")  # from a driver's cache, there is no account
    ptx, cubin = compiler.compiled(kernel, H100)
    _, account = toolkit.assemble(ptx, H100, "-Xptxas=-v")

    assert cubin.startswith(b"\x7fELF")
    assert f".entry {kernel.name}(" in ptx
    assert "0 bytes spill stores" in account
    assert not re.search(r"[1-9]\d* bytes (stack frame|spill)", account)
    assert not re.search(r"\b(atom|red|mma)\.", ptx)
    assert kernel.name in USE_FLOAT64 or ".f64" not in ptx
    # CuPy passes one word for each argument, so the kernel must take just those.
    annotations = list(kernel.function.__annotations__.values())[:-1]
    declared = re.findall(rf"\.param \.(\w+) .*{kernel.name}_param_", ptx)
    assert declared == ["f32" if hint is float else "u64" for hint in annotations]
    if kernel.name in ("convolve", "weight_gradient"):
        assert ptx.count("fma.rn.f32") >= 8 * ptx.count("ld.shared.v4") > 0
    assert pickle.loads(pickle.dumps(kernel)) is kernel


def test_a_cubin_is_compiled_once_for_each_variant_card_and_compiler(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "cache_folder", lambda device: tmp_path)
    first = compiler.compiled(training.update("sgd"), H100)
    other_card = compiler.compiled(training.update("sgd"), (8, 6))
    other_rule = compiler.compiled(training.update("momentum"), H100)
    assert len({each.cubin for each in (first, other_card, other_rule)}) == 3

    monkeypatch.delattr(compiler, "_ptx_of")
    assert compiler.compiled(training.update("sgd"), H100) == first
    monkeypatch.setitem(compiler.compiler_versions(), "NVVM", "1.0")
    with pytest.raises(NameError, match="_ptx_of"):
        compiler.compiled(training.update("sgd"), H100)


def test_ptx_from_a_newer_nvvm_is_assembled_all_the_same():
    ptx, _ = compiler.compiled(training.add_scaled, H100)
    assert f"release {toolkit.versions()['NVVM']}," in ptx
    cubin, _ = toolkit.assemble(re.sub(r"\.version \S+", ".version 99.0", ptx), H100)
    assert cubin.startswith(b"\x7fELF")
    with pytest.raises(toolkit.AssemblyError, match="nonsense"):
        toolkit.assemble(ptx.replace("fma.rn", "nonsense"), H100)


def test_a_second_core_compiles_from_the_other_end_of_the_list(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = kernel_cache.cache_folder.__wrapped__("gpu")
    monkeypatch.setattr(kernel_cache, "cache_folder", lambda device: folder)
    monkeypatch.setattr(compiler.machine, "threads", lambda: 2)
    monkeypatch.setattr(compiler, "_KERNELS_PER_PROCESS", 1)
    kernels, compiled, here = [samples.rademacher, training.update("sgd")], compiler.compiled, []
    ptx_of = compiler._ptx_of

    def after_the_helper(*job):
        wait_until(lambda: list(folder.glob("update-" + "?" * 16)))
        return compiled(*job)

    monkeypatch.setattr(compiler, "compiled", after_the_helper)
    monkeypatch.setattr(compiler, "_ptx_of", lambda *job: here.append(job[0]) or ptx_of(*job))
    compiler.compile_all(kernels, H100)
    assert training.update("sgd") not in here
    assert len(list(folder.glob("*-" + "?" * 16))) == 2
    assert not [
        child for child in psutil.Process().children() if compiler.__name__ in child.cmdline()
    ]
