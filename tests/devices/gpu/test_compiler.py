"""Every kernel compiles for an H100, to machine code with none of the usual slow traps."""

import re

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
    training.update("adam", True),
    *(activation.activate(WHOLE, name, True) for name in ("relu", "tanh")),
    *(activation.differentiate(WHOLE, name, True, True) for name in ("relu", "tanh", "gelu")),
    activation.differentiate(WHOLE, "tanh", True, False),
    *(activation.activate(IN_PARTS, name, False) for name in ACTIVATIONS),
    *(activation.differentiate(IN_PARTS, name, False, False) for name in ACTIVATIONS),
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
    assert re.search(rf"\.maxntid {kernel.threads}\b.*\s+\.minnctapersm {kernel.resident}\b", ptx)


@pytest.fixture
def new_process(monkeypatch):
    """Call it to forget what is not on disk."""

    def forget():
        monkeypatch.setattr(compiler, "_in_memory", {})
        compiler._lower_once.cache_clear()

    forget()
    return forget


def test_a_cubin_is_compiled_once_for_each_variant_card_and_compiler(
    tmp_path, monkeypatch, new_process
):
    monkeypatch.setattr(kernel_cache, "cache_folder", lambda device: tmp_path)
    first = compiler.compiled(training.update("sgd"), H100)
    other_card = compiler.compiled(training.update("sgd"), (8, 6))
    other_rule = compiler.compiled(training.update("momentum"), H100)
    assert len({each.cubin for each in (first, other_card, other_rule)}) == 3

    new_process()
    monkeypatch.delattr(compiler, "_lower")
    assert compiler.compiled(training.update("sgd"), H100) == first
    new_process()
    monkeypatch.setitem(compiler.compiler_versions(), "NVVM", "1.0")
    with pytest.raises(NameError, match="_lower"):
        compiler.compiled(training.update("sgd"), H100)


def test_ptx_from_a_newer_nvvm_is_assembled_all_the_same():
    ptx, _ = compiler.compiled(training.add_scaled, H100)
    assert f"release {toolkit.versions()['NVVM']}," in ptx
    cubin, _ = toolkit.assemble(re.sub(r"\.version \S+", ".version 99.0", ptx), H100)
    assert cubin.startswith(b"\x7fELF")
    with pytest.raises(toolkit.AssemblyError, match="nonsense"):
        toolkit.assemble(ptx.replace("fma.rn", "nonsense"), H100)


def test_new_shapes_need_no_numba_and_are_compiled_once_though_no_cache_can_be_written(
    monkeypatch, new_process
):
    compiler._ir_of(convolve(STACK, False), H100)
    monkeypatch.delattr(compiler, "_lower")
    monkeypatch.setattr(compiler, "keep", lambda *entry: None)
    monkeypatch.setattr(compiler.machine, "threads", lambda: 2)
    kernels = [convolve(Geometry((1, 1, 2), (1, 1, size), 1, 0), False) for size in (1, 2)]
    compiler.compile_all(kernels, H100)

    monkeypatch.delattr(compiler, "_finish")
    assert len({compiler.compiled(kernel, H100).cubin for kernel in kernels}) == 2
