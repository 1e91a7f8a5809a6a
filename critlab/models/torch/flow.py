"""Records the dataflow of a PyTorch forward pass: its modules, and every function it calls."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

import critlab.models
from critlab.models.torch.complex import ComplexStretches, Past
from critlab.models.torch.cuts import bridging, cut_by, standing_for, with_gradients
from critlab.models.torch.recurrent import RECURRENT, is_stacked, layer_by_layer
from critlab.models.torch.state import is_fsdp1
from critlab.models.tracing.dataflow import NORMALISES, Dataflow, Key, each_once

# With which a number enters the product.
_EXPONENTS = dict.fromkeys(("mul", "rmul", "imul", "multiply"), 1.0)
_EXPONENTS |= dict.fromkeys(("div", "truediv", "itruediv", "divide"), -1.0)
_REQUIRES_GRAD: Any = Tensor.requires_grad
_MIXES = re.compile(r"linear|^conv|matmul|mm$|einsum|tensordot|^lstm|^gru|^rnn|^multi_head")
_READS_ONLY_THE_SHAPE = re.compile(r"_like$|^new_")
_CASTS = re.compile(r"^(to|type|long|int|short|char|byte|quantize_per_\w+)$")
_RESTORES = re.compile(r"^(to|type|type_as|float|double|dequantize|mul|div|truediv|add|sub)$")
_WRAPPERS = re.compile(r"^_fsdp_wrapped_module\.?|\._fsdp_wrapped_module")
_PLAIN = {int, float, bool, str, slice, type(None), torch.Size, torch.dtype, torch.device}
_LIBRARIES = tuple(folder + os.sep for folder in (*torch.__path__, *critlab.models.__path__))


def reals_in(values: Any) -> list[Tensor]:
    """The tensors of real numbers in a call's arguments or result. Logits come first."""
    if isinstance(values, Tensor):
        return [values] if values.is_floating_point() else []
    if type(values) not in (tuple, list):
        logits = values.get("logits") if isinstance(values, Mapping) else None
        fields = vars(values) if hasattr(values, "__dataclass_fields__") else None
        values = [logits, fields and fields.get("logits"), values, fields]
    return each_once(leaf for leaf in _tensors_in(values) if leaf.is_floating_point())


def _tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    """This runs twice for every operation, and `tree_leaves` alone would be a quarter of a pass."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif type(value) in (tuple, list, dict):
            yield from _tensors_in(value.values() if type(value) is dict else value)
        elif type(value) not in _PLAIN:
            yield from (leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor))


def signal_in(flow: Dataflow, values: Any) -> Tensor | None:
    """The first tensor that depends on the input, but for a scalar such as a loss."""
    return flow.first_known([tensor for tensor in reals_in(values) if tensor.ndim])


@contextlib.contextmanager
def recording(
    model: nn.Module, flow: Dataflow, tokens: Mapping[str, Tensor], bridged: Set[Key]
) -> Iterator[None]:
    """`tokens` are the inputs of whole numbers, by name. `bridged` steps keep their derivative."""

    def enter(name: str, module: nn.Module, args: Any, kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            signal = signal_in(flow, (args, kwargs))
            kind = type(module).__name__.removeprefix("FSDP")
            return _swap((args, kwargs), [signal], [flow.enter(name, kind, signal)])

    def leave(module: nn.Module, args: Any, result: Any) -> Any:
        with torch._C.DisableTorchFunction():
            signal = signal_in(flow, result)
            return _swap(result, [signal], [flow.leave(signal)])

    with contextlib.ExitStack() as stack:
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule) and not is_fsdp1(module):
                before = functools.partial(enter, _WRAPPERS.sub("", name))
                stack.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(leave))
        stack.enter_context(_Operations(flow, tokens, bridged))
        flow.site = _site
        yield


def call_model(model: nn.Module, args: Any, kwargs: Any) -> Any:
    return model(*args, **kwargs)


def _site() -> int:
    """Stands for the lines of the model's own code that are running."""
    lines = []
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not call_model.__code__:
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            lines.append(frame.f_lineno)
        frame = frame.f_back
    return hash(tuple(lines))


def _swap(values: Any, old: list[Any], new: list[Any]) -> Any:
    swaps = {id(a): b for a, b in zip(old, new, strict=True) if a is not b}
    return tree_map_only(Tensor, lambda t: swaps.get(id(t), t), values) if swaps else values


class _Operations(TorchFunctionMode):
    def __init__(self, flow: Dataflow, tokens: Mapping[str, Tensor], bridged: Set[Key]) -> None:
        super().__init__()
        # By place alone, so that experts that the trace did not meet are bridged too.
        self._flow, self._bridged = flow, {place for _, place, _ in bridged}
        # Of tensors of whole numbers: the input that each is from, or the signal that it rounds.
        self._names: Any = WeakIdKeyDictionary()
        self._signals: Any = WeakIdKeyDictionary()
        self._complex = ComplexStretches()
        for name, each in tokens.items():
            self._names[each] = name

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kind, kwargs = _kind_of(func), kwargs or {}
        first = args[0] if args and isinstance(args[0], Tensor) else None
        if kind in RECURRENT and is_stacked(args):
            with with_gradients() if self._is_bridged(kind) else contextlib.nullcontext():
                return layer_by_layer(self._flow, kind, func, args)
        if first is not None and kind in ("numpy", "array"):  # it may follow a bridged detach
            return func(first.detach(), *args[1:], **kwargs)
        # An input takes part in differentiation in some passes only, which the model must not see.
        if func == _REQUIRES_GRAD.__set__ and args[1] and args[0].requires_grad:
            return None
        if func == _REQUIRES_GRAD.__get__ and self._is_input(args[0]):
            return False
        result = self._call(kind, func, *args, **kwargs)
        changed = first if kind == "setitem" else result
        if not (made := reals_in(changed)):
            if complexes := [each for each in _tensors_in([changed]) if each.is_complex()]:
                self._complex.extend(complexes, self._past(kind, args, kwargs))
            if first is not None and isinstance(result, Tensor):
                self._follow_whole_numbers(kind, first, result)
            return result
        if first is not None and first in self._signals and _RESTORES.search(kind):
            args = self._restored(first), *args[1:]
            if kind in ("dequantize", "to", "type", "type_as", "float", "double"):
                return args[0]
            result = self._call(kind, func, *args, **kwargs)
            made = [result]
        if _READS_ONLY_THE_SHAPE.search(kind) or (kind in ("to", "float") and result is first):
            return result
        if kind in ("embedding", "embedding_bag"):
            name = self._names.get(first, "")
            return _swap(result, made[:1], [self._flow.root("embedding", made[0], name)])
        inputs, met = self._past(kind, args, kwargs)
        weights = met or None
        if NORMALISES.search(kind) and kwargs:
            weights = tuple(reals_in(kwargs.get("weight")))
        tapped = self._flow.operation(kind, inputs, made, weights, cut_by(kind))
        if "dropout" in kind and kwargs.get("training"):
            self._flow.mark_dropout(tapped[0], kwargs["p"])
        if kind in _EXPONENTS and len(args) == 2 and isinstance(args[1], int | float) and args[1]:
            self._flow.mark_factor(tapped[0], abs(args[1]) ** _EXPONENTS[kind])
        if kind == "scaled_dot_product_attention":
            self._flow.mark_factor(tapped[0], kwargs.get("scale") or args[0].shape[-1] ** -0.5)
        return _swap(result, made, tapped)

    def _past(self, kind: str, args: Any, kwargs: Any) -> Past:
        """The signals that an operation works on, and the weights that it mixes them by."""
        if _READS_ONLY_THE_SHAPE.search(kind):
            return Past()
        operands = each_once(_tensors_in((args, kwargs)))
        reals, weights = self._complex.past_of(operands)
        added = args[0] if args and kind in ("addmm", "baddbmm") else None
        for each in operands:
            if self._flow.step_of(each) is not None:
                reals += (each,)
            elif each is added:
                continue
            elif each.ndim > 1 and _MIXES.search(kind) and each not in self._complex:
                weights += (_stored(each),) if each.is_floating_point() or each.is_complex() else ()
        return Past(reals, weights)

    def _is_input(self, tensor: Tensor) -> bool:
        steps = self._flow.steps
        is_early = all(each.weights is None and each.kind != "embedding" for each in steps)
        return is_early and self._flow.step_of(tensor) is not None

    def _is_bridged(self, kind: str) -> bool:
        return bool(self._bridged) and self._flow.place(kind) in self._bridged

    def _call(self, kind: str, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return (
            bridging(func, kind, args, kwargs) if self._is_bridged(kind) else func(*args, **kwargs)
        )

    def _follow_whole_numbers(self, kind: str, source: Tensor, result: Tensor) -> None:
        if source in self._names:
            self._names[result] = self._names[source]
        if source in self._signals and (_CASTS.search(kind) or kind in ("clamp", "clip")):
            self._signals[result] = self._signals[source]
        elif (
            _CASTS.search(kind)
            and result.dtype != torch.bool
            and self._flow.step_of(source) is not None
        ):
            self._signals[result] = source

    def _restored(self, whole: Tensor) -> Any:
        """A signal that was cast to whole numbers comes back as a rounding of itself."""
        signal = self._signals[whole]
        value = whole.dequantize() if whole.is_quantized else whole.to(signal.dtype)
        value = standing_for(value, signal) if self._is_bridged("round") else value
        return self._flow.operation("round", [signal], [value], cut=cut_by("round"))[0]


def _kind_of(func: Callable[..., Any]) -> str:
    """A property, such as `data`, is known by its getter."""
    named = func.__self__ if getattr(func, "__name__", "") == "__get__" else func  # type: ignore[attr-defined]
    return getattr(named, "__name__", "").strip("_").lower() or "operation"


def _stored(weight: Tensor) -> Tensor:
    """The tensor that a transposed or reshaped weight is a view of."""
    return weight if weight._base is None else weight._base
