"""Runs a PyTorch model on stand-ins for all its state, so that a probe leaves no mark on it."""

import contextlib
import functools
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import CheckpointFunction

from critlab.errors import InputError
from critlab.models.interface import NotBuilt
from critlab.models.torch.gpu import full_precision
from critlab.models.torch.unregistered import unregistered_modules

# Weights are copied, in case a forward pass edits them, unless that would take much memory.
_LARGEST_COPIED = 2**26


def unwrapped(model: nn.Module) -> nn.Module:
    """Without the wrappers for compiling and for several devices, which would wait for peers."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(model.module)
    if "_orig_mod" in model._modules:
        return unwrapped(model.get_submodule("_orig_mod"))
    return model


def check_measurable(model: nn.Module) -> None:
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("A TorchScript model hides its layers: pass the module it was made from.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise NotBuilt("The model's lazy layers have no weights yet: run it on a batch first.")
    # DeepSpeed marks the weights that it shards.
    if is_sharded(model) or any(hasattr(weight, "ds_id") for weight in model.parameters()):
        raise InputError("A sharded model cannot run in one process: probe a gathered copy of it.")


def is_sharded(model: nn.Module) -> bool:
    """By FSDP of either version. Classes are known by name, since importing them is slow."""
    kinds = {type(weight).__name__ for weight in model.parameters()}
    bases = {base.__name__ for module in model.modules() for base in type(module).__mro__}
    return bool({"DTensor", "FSDPModule", "FullyShardedDataParallel"} & (kinds | bases))


def is_fsdp1(model: object) -> bool:
    return type(model).__name__ == "FullyShardedDataParallel"


@contextlib.contextmanager
def standing_in(model: nn.Module, modes: Mapping[nn.Module, bool]) -> Iterator[dict[int, Tensor]]:
    """Every attribute is put back afterwards. Gives the real weights by their stand-ins' ids.

    Stand-ins take no gradient, and are in float32 where the model is in half precision.
    """
    small = sum(parameter.numel() for parameter in model.parameters()) <= _LARGEST_COPIED
    with contextlib.ExitStack() as stack:
        stack.enter_context(in_plain_sight(model))
        _shield_unregistered(model, stack)
        stand_ins = {id(buffer): _stand_in(buffer, own=True) for buffer in model.buffers()}
        stand_ins |= {id(weight): _stand_in(weight, own=small) for weight in model.parameters()}
        originals = {id(stand_ins[id(weight)]): weight for weight in model.parameters()}
        for module in list(model.modules()):
            stack.callback(_put_back, module, vars(module).copy())
            _isolate(module, stand_ins)
            module.training = modes.get(module, module.training)
        yield dict(originals)


@contextlib.contextmanager
def rewinding(model: nn.Module) -> Iterator[None]:
    """Inside `standing_in`: what a pass writes to buffers and attributes is gone by the next."""
    stand_ins = {id(buffer): buffer.clone() for buffer in model.buffers()}
    stand_ins |= {id(weight): weight for weight in model.parameters()}
    with contextlib.ExitStack() as stack:
        _shield_unregistered(model, stack)
        for module in list(model.modules()):
            stack.callback(_put_back, module, vars(module).copy())
            _isolate(module, stand_ins)
        yield


def _shield_unregistered(model: nn.Module, stack: contextlib.ExitStack) -> None:
    """Layers in a plain list run too, and would keep running statistics of what they saw."""
    for module in unregistered_modules(model):
        buffers = dict(module.named_buffers(recurse=False))
        if type(module._buffers) is dict and not any(map(nn.parameter.is_lazy, buffers.values())):
            stack.callback(_put_back, module, vars(module).copy())
            copies = {name: buffer.clone() for name, buffer in buffers.items()}
            vars(module)["_buffers"] = module._buffers | copies


def _stand_in(tensor: Tensor, own: bool) -> Tensor:
    is_half = tensor.is_floating_point() and tensor.element_size() < 4
    return tensor.detach().to(torch.float32 if is_half else tensor.dtype, copy=own)


def _isolate(module: nn.Module, stand_ins: dict[int, Tensor]) -> None:
    state = vars(module)
    for name, value in state.items():
        if type(value) in (list, dict, set, OrderedDict, deque):
            state[name] = value.copy()
        elif isinstance(value, Tensor):
            state[name] = _stand_in(value, own=True)
    for tensors in (state["_parameters"], state["_buffers"]):
        tensors.update({name: stand_ins.get(id(tensor)) for name, tensor in tensors.items()})
    # Forward hooks stay: pruning and weight normalisation compute the weights in them.
    module._backward_hooks.clear()
    module._backward_pre_hooks.clear()
    if "_original_forward" in state:  # Accelerate has put autocast around it
        state["forward"] = state["_original_forward"]
    if "gradient_checkpointing" in state:
        state["gradient_checkpointing"] = False
    if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
        state["_parameters"]["weight"] = module.weight.clone()
    if type(module).__module__.startswith("torch.ao.nn.quantized.dynamic.modules.linear"):
        state["forward"] = functools.partial(_dequantised_linear, module)
    if isinstance(module, nn.SyncBatchNorm):  # it would wait for the other ranks
        state["forward"] = functools.partial(nn.modules.batchnorm._BatchNorm.forward, module)


def _dequantised_linear(module: Any, signal: Tensor) -> Tensor:
    """The quantised kernel has no derivative and hides its weights."""
    bias = None if module.bias() is None else module.bias().detach()
    with torch.no_grad():
        return nn.functional.linear(signal, module.weight().dequantize(), bias)


def _put_back(module: nn.Module, state: dict[str, object]) -> None:
    vars(module).clear()
    vars(module).update(state)


@contextlib.contextmanager
def in_plain_sight(model: nn.Module) -> Iterator[None]:
    """Compiled code, fused attention, cuDNN's RNNs and reentrant checkpoints hide their insides,
    and cannot be differentiated twice. Autocast would round tangents."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(full_precision())
        if "torch._dynamo" in sys.modules:  # or nothing is compiled, and importing it is slow
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        if "apply" not in vars(CheckpointFunction):
            stack.callback(delattr, CheckpointFunction, "apply")
            CheckpointFunction.apply = lambda run, keeps_streams, *args: run(*args)  # type: ignore[method-assign]
        for device in {"cpu", *(parameter.device.type for parameter in model.parameters())}:
            stack.enter_context(torch.autocast(device, enabled=False))
        if any(isinstance(module, nn.RNNBase) for module in model.modules()):
            stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        yield


@contextlib.contextmanager
def borrowed_device_stream(device: torch.device, seed: int) -> Iterator[None]:
    """As `streams.borrowed`, for an accelerator's own generator."""
    if device.type == "cpu":
        yield
        return
    backend = torch.get_device_module(device)
    state = backend.get_rng_state(device)
    backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
    try:
        yield
    finally:
        backend.set_rng_state(state, device)
