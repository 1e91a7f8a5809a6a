"""What a training step calls, and with what: how a trainer's model and its inputs are found."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from critlab.errors import InputError
from critlab.models.batches import TARGET_KEYS
from critlab.models.inputs import map_arrays
from critlab.models.torch.flow import reals_in
from critlab.models.torch.state import unwrapped

_FOR_THE_LOSS = (*TARGET_KEYS, "shift_labels", "num_items_in_batch")
# Where a module's call looks first. Unlike a hook, it runs outside the module's compiled code.
_CALL = "_compiled_call_impl"

Listener = Callable[["Call"], None]


class Call(NamedTuple):
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def gives_signal(self) -> bool:
        """And not only a loss."""
        return any(each.ndim for each in reals_in(self.result))

    def inputs(self) -> Any:
        """As `critlab.watch` takes them, without the labels if the model can do without."""
        if not self.kwargs:
            return self.args
        module = unwrapped(self.module)
        parameters = inspect.signature(module.forward).parameters
        names = [
            name for name, each in parameters.items() if each.kind == each.POSITIONAL_OR_KEYWORD
        ]
        if len(names) < len(self.args):
            raise InputError(f"{type(module).__name__} takes arguments with and without names.")
        needed = {name for name, each in parameters.items() if each.default is each.empty}
        if getattr(getattr(module, "config", None), "is_encoder_decoder", False):
            needed.add("labels")  # the decoder's inputs are made from them
        given = dict(zip(names, self.args, strict=False)) | self.kwargs
        return {k: v for k, v in given.items() if k in needed or k not in _FOR_THE_LOSS}


def kept(values: Any) -> Any:
    """Safe from a step that changes its batch in place, and with no hold on the graph."""

    def keep(array: Any) -> Any:
        if not isinstance(array, Tensor):
            return array
        return array.detach() if array.requires_grad else array.clone()

    return map_arrays(keep, values)


@contextlib.contextmanager
def replaced(holder: object, **attributes: Any) -> Iterator[None]:
    """On this one object, and past any `__setattr__` of its own."""
    state = vars(holder)
    before = {name: state[name] for name in attributes if name in state}
    state.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            state.pop(name, None)
        state.update(before)


@contextlib.contextmanager
def overheard(
    modules: Iterable[nn.Module], listener: Listener, owner: nn.Module | None = None
) -> Iterator[None]:
    """`listener` hears of each outermost call of these modules, or of the `owner`'s `forward`.

    Inside such a call every module is as it was, so nothing is compiled with a listener in it.
    """
    places = [(module, _CALL) for module in modules] + [(owner, "forward")] * (owner is not None)
    listening = contextlib.ExitStack()

    def listen() -> None:
        for module, name in places:
            assert module is not None
            original = getattr(module, name) or module._call_impl
            stand_in = functools.partial(through, module, original)
            listening.enter_context(replaced(module, **{name: stand_in}))

    def through(module: nn.Module, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not places:  # a deep copy keeps its stand-in
            return original(*args, **kwargs)
        listening.close()
        arguments = kept(args), kept(kwargs)
        result = original(*args, **kwargs)
        listener(Call(module, *arguments, result))
        listen()
        return result

    with listening:
        listen()
        try:
            yield
        finally:
            places.clear()  # it may end inside a call


def trained_weights(module: nn.Module) -> set[Tensor]:
    return {weight for weight in module.parameters() if weight.requires_grad}
