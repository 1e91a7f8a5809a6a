"""What measuring needs to know of, and to change on, PyTorch's accelerators."""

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
