"""Every kernel compiles for an H100, to machine code with none of the usual slow traps."""

import re

import pytest

from critlab.activations import ACTIVATIONS
from critlab.core.devices.gpu import (
    activation,
    compiler,
    convolution,
    pooling,
    reductions,
    samples,
    training,
    weight_gradient,
)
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
        for module in (activation, pooling, reductions, samples, training, weight_gradient)
        for value in vars(module).values()
        if isinstance(value, Kernel)
    ),
    convolve(STACK, back=False),
    convolve(WIDE, back=True),
    convolve(Geometry((13, 10, 45), (13, 10, 100), 3, 1), back=True),
    weight_gradient.weight_gradient(WIDE, True),
    *(training.update(rule) for rule in UPDATE_RULES),
    *(activation.differentiate(name, False, False) for name in ACTIVATIONS),
    *(activation.activate(name, name == "gelu") for name in ACTIVATIONS),
    *(activation.differentiate("relu", True, back) for back in (False, True)),
    *(activation.part_projections("relu", back) for back in (False, True)),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_a_kernel_compiles_to_float32_in_registers(kernel):
    ptx = compiler.ptx_of(kernel, H100)
    cubin, account = compiler.assemble(ptx, H100)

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


def test_a_cubin_is_compiled_once_for_each_variant_and_card(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "cache_folder", lambda device: tmp_path / device)
    first = compiler.cubin_file(training.update("sgd"), H100)
    other_card = compiler.cubin_file(training.update("sgd"), (8, 6))
    other_rule = compiler.cubin_file(training.update("momentum"), H100)

    monkeypatch.delattr(compiler, "ptx_of")
    assert compiler.cubin_file(training.update("sgd"), H100) == first
    assert set((tmp_path / "gpu").iterdir()) == {first, other_card, other_rule}
    assert len({path.read_bytes() for path in (first, other_card, other_rule)}) == 3
