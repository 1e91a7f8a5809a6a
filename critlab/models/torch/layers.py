"""A PyTorch model's layers, for giving them a new start."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import _WeightNorm
from torch.nn.utils.parametrize import is_parametrized
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.weight_norm import WeightNorm

from critlab.models.layers import Layer, Matrix, Stored, Use, Values, Visitor, row_blocks
from critlab.models.torch.adapter import TorchAdapter
from critlab.models.torch.flow import reals_in
from critlab.models.torch.state import unwrapped
from critlab.models.tracing.dataflow import NORMALISES

_GATES: dict[str, tuple[Use, ...]] = {
    "LSTM": ("gate", "carry", "candidate", "gate"),
    "GRU": ("gate", "carry", "candidate"),
}
_HELD_WHOLE = (torch.float32, torch.float64, torch.complex64, torch.complex128)


class TorchLayers:
    channels_first = True

    def __init__(self, adapter: TorchAdapter, model: nn.Module) -> None:
        self._adapter, model = adapter, unwrapped(model)
        with adapter.held():
            self.flow, result = adapter.traced()
        assert result is not None, "the model has a plan"
        self.result = result
        self._stored: dict[int, Stored] = {}
        self._holders: dict[int, list[tuple[nn.Module, str]]] = {}
        within = {each.out_proj for each in model.modules() if _is_attention(each)}
        within |= set(filter(None, map(_weight_norm_of, model.modules())))
        found = ((m, self._layer(name, m)) for name, m in model.named_modules() if m not in within)
        self._modules = {module: layer for module, layer in found if layer}
        self.layers = list(self._modules.values())

    def visit(self, visitor: Visitor) -> None:
        def after(module: nn.Module, args: Any, kwargs: Any, _: Any) -> Any:
            def forward() -> Any:
                for hook in module._forward_pre_hooks.values():
                    if isinstance(hook, WeightNorm | BasePruningMethod):
                        hook(module, args)
                return module.forward(*args, **kwargs)

            inputs = [*map(_on_host, reals_in((args, kwargs)))]
            visitor(self._modules[module], inputs, lambda: _on_host(reals_in(forward())[0]))
            return forward()

        with self._adapter.held(), contextlib.ExitStack() as stack:
            for module in self._modules:
                hook = module.register_forward_hook(after, with_kwargs=True, prepend=True)
                stack.enter_context(hook)
            self._adapter.traced()

    def _own(self, prefix: str, module: nn.Module) -> dict[str, Stored]:
        found = {}
        for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
            if not (weight.is_floating_point() or weight.is_complex()):
                continue
            holders = self._holders.setdefault(id(weight), [])
            holders.append((module, name))
            if id(weight) not in self._stored:
                read = functools.partial(_on_host, weight)
                write = functools.partial(_write, weight, holders)
                path = f"{prefix}.{name}".lstrip(".")
                self._stored[id(weight)] = Stored(path, weight.requires_grad, read, write)
            found[name] = self._stored[id(weight)]
        return found

    def _layer(self, name: str, module: nn.Module) -> Layer | None:
        own = self._own(name, module)
        if _is_attention(module):
            output = self._own(f"{name}.out_proj", module.get_submodule("out_proj"))
            own |= {f"out_{key}": each for key, each in output.items()}
        if holder := _weight_norm_of(module):
            both = self._own(f"{name}.parametrizations.weight", holder)
            own |= {"weight_g": both["original0"], "weight_v": both["original1"]}
        if _is_pruned(module):  # the mask is applied to whatever these hold
            own = {key.removesuffix("_orig"): each for key, each in own.items()}
        values, stored = {key: each.values for key, each in own.items()}, list(own.values())
        weight, bias = values.get("weight"), values.get("bias")
        is_leaf = next(module.children(), None) is None
        if is_leaf and NORMALISES.search(type(module).__name__.lower()):
            if weight is None:
                return Layer(name, "norm", stored)
            shift = None if bias is None else bias.reshape(-1)
            return Layer(name, "norm", stored, [Matrix(weight.reshape(-1, 1), shift)])
        if _is_attention(module) and "out_weight" in values:
            return Layer(name, "attention", stored, list(_attention(values)))
        if isinstance(module, nn.RNNBase | nn.RNNCellBase):
            activation = getattr(module, "nonlinearity", "tanh")
            return Layer(name, "recurrent", stored, list(_recurrent(module, values)), activation)
        if weight is not None and isinstance(module, nn.Embedding | nn.EmbeddingBag):
            return Layer(name, "embedding", stored, [Matrix(weight)])
        if weight is not None and (matrix := _linear(module, weight, bias)):
            return Layer(name, "linear", stored, [matrix])
        has_parts = own.keys() >= {"weight_g", "weight_v"}
        if has_parts and (matrix := _linear(module, values["weight_v"], bias)):
            pair = own["weight_v"], own["weight_g"]
            return Layer(name, "linear", stored, [matrix], normalised=pair)
        # Its weights may be computed from others, as by a spectral norm.
        computed = isinstance(module, nn.Linear | nn.modules.conv._ConvNd)
        return Layer(name, "opaque", stored) if stored or computed else None


def _is_attention(module: nn.Module) -> bool:
    return isinstance(module, nn.MultiheadAttention)


def _is_pruned(module: nn.Module) -> bool:
    return any(isinstance(each, BasePruningMethod) for each in module._forward_pre_hooks.values())


def _weight_norm_of(module: nn.Module) -> Any:
    """What holds the two parts of its weight, if nothing else is done to that."""
    chain: Any = module.parametrizations.weight if is_parametrized(module, "weight") else ()  # type: ignore[union-attr]
    return chain if len(chain) == 1 and isinstance(chain[0], _WeightNorm) else None


def _linear(module: nn.Module, weight: Values, bias: Values | None) -> Matrix | None:
    if weight.dtype.kind == "c":
        return None
    if isinstance(module, nn.Linear):
        return Matrix(weight, bias)
    if isinstance(module, nn.modules.conv._ConvNd):
        if not module.transposed:
            return Matrix(weight, bias, groups=module.groups, resamples=max(module.stride) > 1)
        return Matrix(weight.swapaxes(0, 1), bias, resamples=True) if module.groups == 1 else None
    # Hugging Face's dense layer, which keeps its inputs first.
    return (
        Matrix(weight.T, bias) if type(module).__name__ == "Conv1D" and weight.ndim == 2 else None
    )


def _attention(values: dict[str, Values]) -> Iterator[Matrix]:
    joined, biases = row_blocks(values.get("in_proj_weight"), 3), values.get("in_proj_bias")
    uses: tuple[Use, ...] = ("query", "key", "value")
    for use, weight, bias in zip(uses, joined, row_blocks(biases, 3), strict=True):
        if (weight := values.get(f"{use[0]}_proj_weight", weight)) is not None:
            yield Matrix(weight, bias, use)
    yield Matrix(values["out_weight"], values.get("out_bias"), "output")


def _recurrent(module: nn.Module, values: dict[str, Values]) -> Iterator[Matrix]:
    mode = "LSTM" if isinstance(module, nn.LSTM | nn.LSTMCell) else ""
    uses = _GATES.get("GRU" if isinstance(module, nn.GRU | nn.GRUCell) else mode, ("candidate",))
    for name, weight in values.items():
        if name.startswith(("weight_ih", "weight_hh")):
            level = int("".join(filter(str.isdigit, name)) or 0)
            biases = row_blocks(values.get(name.replace("weight", "bias")), len(uses))
            for use, rows, bias in zip(uses, row_blocks(weight, len(uses)), biases, strict=True):
                yield Matrix(rows, bias, use, is_recurrent="_hh" in name, level=level)


def _on_host(tensor: Tensor) -> Values:
    with torch._C.DisableTorchFunction():
        whole = tensor.detach() if tensor.dtype in _HELD_WHOLE else tensor.detach().float()
        return whole.to_dense().resolve_conj().cpu().contiguous().numpy()


def _write(weight: Tensor, holders: list[tuple[nn.Module, str]], values: Values) -> None:
    """During a pass, the modules hold stand-ins."""
    with torch._C.DisableTorchFunction():
        for target in (weight, *(getattr(module, name) for module, name in holders)):
            target.detach().copy_(torch.from_numpy(values))
