"""What measuring needs to know of, and to change on, PyTorch's accelerators."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


def free_bytes(device: torch.device) -> int | None:
    """Including what PyTorch has cached for reuse. None on a CPU."""
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    if device.type not in ("cuda", "xpu"):
        return None
    backend = getattr(torch, device.type)
    cached = backend.memory_reserved(device) - backend.memory_allocated(device)
    return int(backend.mem_get_info(device)[0] + cached)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """No TF32 or bfloat16 inside float32 products, where they err by 1e-3 or more.

    PyTorch has two sets of switches, and will not read the older once the newer disagree with it.
    """
    backends: Any = torch.backends
    switches = []
    if hasattr(backends, "fp32_precision"):  # from 2.9
        switches += [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
        switches += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    with contextlib.ExitStack() as stack:
        for switch in switches:
            stack.callback(_restore, switch, switch.fp32_precision)
        with contextlib.suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with contextlib.suppress(RuntimeError):
            stack.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
            backends.cudnn.allow_tf32 = False
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield


def _restore(switch: Any, precision: str) -> None:
    switch.fp32_precision = "none"  # so that one that followed the global switch still does
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision
