"""The network inside a LightningModule, as its `training_step` uses it."""

import contextlib
import inspect
from collections import Counter
from typing import Any

import torch
from torch import nn

from critlab.errors import InputError
from critlab.models.streams import borrowed, streams_in
from critlab.models.torch.calls import Call, Listener, kept, overheard, replaced, trained_weights
from critlab.models.torch.peers import refusing_collectives
from critlab.models.torch.state import (
    borrowed_device_stream,
    is_fsdp1,
    is_sharded,
    standing_in,
)


class FirstStep:
    """Listens to one real training step from now until `close`, which changes nothing in it.

    `wrapper` is what the trainer's strategy has put around the LightningModule `owner`.
    """

    def __init__(self, owner: Any, wrapper: Any, batch: Any, index: int) -> None:
        self._owner, self._wrapper, self._batch = owner, wrapper, kept(batch)
        self._index = index
        self._calls: list[Call] = []
        self._listening = contextlib.ExitStack()
        if not _has_compiled_methods(owner):
            self._listening.enter_context(_overheard(owner, self._hear))

    def close(self) -> None:
        self._listening.close()

    def network(self, inputs: Any = None) -> tuple[nn.Module, Any]:
        """The module to watch, and its inputs unless they are given."""
        owner = self._owner
        can_run_again = owner.automatic_optimization and not is_sharded(owner)
        if not self._calls and can_run_again:  # the step is compiled, and so could not be heard
            self._rehearse()
        if not self._calls:
            raise InputError("`training_step` was not seen to call a module that gives an output.")
        sizes = {each.module: _size(each.module) for each in self._calls}
        call = max(self._calls, key=lambda each: sizes[each.module])
        # The owner's `forward` may use only a part of it, as an autoencoder's often does.
        covered = set() if call.module is owner else trained_weights(call.module)
        others = [each for each in sizes.keys() - {call.module} if trained_weights(each) - covered]
        if others and inputs is not None:
            raise InputError(
                "`training_step` calls several modules: pass that of the `inputs` as `model`."
            )
        if others and can_run_again:
            return _UpTo(owner, self._calls, self._index), (self._batch,)
        inputs = call.inputs() if inputs is None else inputs
        if is_fsdp1(self._wrapper):
            return _Within(self._wrapper, owner, call.module), inputs
        return call.module, inputs

    def _hear(self, call: Call) -> None:
        if call.gives_signal:
            self._calls.append(call._replace(result=None))

    def _rehearse(self) -> None:
        """On stand-ins, and only until each part that trains has been called."""
        owner = self._owner
        unheard = {each for each in owner.modules() if _trains_itself(each)} - {owner}

        def hear(call: Call) -> None:
            self._hear(call)
            unheard.difference_update(call.module.modules())
            if not unheard:
                raise _Done

        streams = [torch.default_generator, *streams_in(owner.modules(), torch.Generator)]
        with (
            standing_in(owner, {}),
            borrowed(streams, 0),
            borrowed_device_stream(owner.device, 0),
            refusing_collectives(),
            _overheard(owner, hear),
            contextlib.suppress(Exception),  # what was heard by then may do
        ):
            _run_step(owner, kept(self._batch), self._index)


def _has_compiled_methods(owner: nn.Module) -> bool:
    """A listener would be compiled into one, and its removal would compile it again."""
    members = {k: v for holder in (*type(owner).__mro__, owner) for k, v in vars(holder).items()}
    methods = (
        each for name, each in members.items() if inspect.isfunction(each) and name != "forward"
    )
    return any(
        hasattr(each, "_torchdynamo_orig_callable") and not hasattr(each, "_torchdynamo_disable")
        for each in methods
    )


def _overheard(owner: Any, listener: Listener) -> contextlib.AbstractContextManager[None]:
    parts = [each for each in owner.modules() if next(each.parameters(), None) is not None]
    return overheard(parts[1:], listener, owner)


class _Done(BaseException):
    """Ends a `training_step` before its loss and its logging. No `except Exception` stops it."""

    def __init__(self, result: Any = None) -> None:
        self.result = result


def _run_step(owner: Any, batch: Any, index: int) -> Any:
    """Gives the result that it was ended with."""
    takes_index = len(inspect.signature(owner.training_step).parameters) > 1
    silent = dict.fromkeys(("log", "log_dict", "print"), lambda *args, **kwargs: None)
    try:
        with replaced(owner, **silent):
            owner.training_step(batch, *[index] * takes_index)
    except _Done as done:
        return done.result
    return None


class _UpTo(nn.Module):
    """Several modules with the code between them: `training_step` up to the last of its `calls`."""

    def __init__(self, owner: Any, calls: list[Call], index: int) -> None:
        super().__init__()
        last = next(each.module for each in reversed(calls) if trained_weights(each.module))
        self._index = index
        self._ends_after = last, Counter(each.module for each in calls)[last]
        # The children come first, so that layers have the names that their user knows.
        self._modules.update(owner._modules | {"_owner": owner})

    def forward(self, batch: Any) -> Any:
        (last, count), heard = self._ends_after, []

        def hear(call: Call) -> None:
            heard.append(call.module)
            if call.gives_signal and heard.count(last) >= count:
                raise _Done(call.result)

        with _overheard(self._owner, hear):
            return _run_step(self._owner, batch, self._index)


class _Within(nn.Module):
    """A `part` of a LightningModule that FSDP1 has wrapped whole, reached through the wrapper."""

    def __init__(self, wrapper: nn.Module, owner: nn.Module, part: nn.Module) -> None:
        super().__init__()
        self._modules.update(owner._modules | {"_owner": owner, "_wrapper": wrapper})
        self._part = [part]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        (part,), wrapper = self._part, self.get_submodule("_wrapper")
        with replaced(self._owner, **({} if part is self._owner else {"forward": part})):
            return wrapper(*args, **kwargs)


def _size(module: nn.Module) -> tuple[bool, int]:
    """By the count of tensors, which every rank of a sharded model agrees on."""
    trained = trained_weights(module)
    return bool(trained), len(trained) if is_sharded(module) else sum(map(torch.numel, trained))


def _trains_itself(module: nn.Module) -> bool:
    return any(weight.requires_grad for weight in module.parameters(recurse=False))
