"""Trains a PyTorch model on copies of its weights, its buffers and its optimiser.

The copies stand in for the originals inside the model's own modules. So this works where `deepcopy`
does not, and a loss that reads `model.parameters()` sees the copy too.
"""

import contextlib
import copy
import functools
import inspect
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from critlab.errors import InputError
from critlab.measure.rehearsal import Look, Losses, Mend, TakeStep, Wiring
from critlab.models.batches import Batch
from critlab.models.inputs import map_arrays
from critlab.models.rehearsing import blaming_the_step, first_rows, standardised, with_mixed_targets
from critlab.models.streams import borrowed, streams_in
from critlab.models.torch.last_activation import LastActivation
from critlab.models.torch.optimisers import copied, parameters_in, rates_of
from critlab.models.torch.state import (
    borrowed_device_stream,
    check_measurable,
    rewinding,
    unwrapped,
)
from critlab.process_wide import warnings_as

_NO_LOSS = (
    "The model does not return a loss of its own: pass `loss`, a function of the output and the"
    " targets, such as F.cross_entropy, or give each batch the `labels` that the model takes."
)


class TorchRehearsal:
    """With no `loss`, the model is given the targets too, and returns its own."""

    def __init__(
        self,
        model: nn.Module,
        batches: list[Batch],
        loss: Callable[..., Any] | None,
        optimizer: Optimizer,
        scheduler: Any,
        max_grad_norm: float | None,
        seed: int,
    ) -> None:
        self._model, self._batches, self._loss = unwrapped(model), batches, loss
        check_measurable(self._model)
        self._optimizer, self._max_grad_norm, self._seed = optimizer, max_grad_norm, seed
        self._rates, self.setup = rates_of(optimizer, scheduler)
        # A loss may have weights and buffers of its own.
        self._whole = nn.ModuleList([self._model, *([loss] if isinstance(loss, nn.Module) else [])])
        self._weights = {
            name.removeprefix("0."): weight for name, weight in self._whole.named_parameters()
        }
        self._start: Mapping[str, Tensor] = self._weights
        self._like = next(
            (w for w in self._weights.values() if w.is_floating_point()), torch.zeros(0)
        )
        own_streams = streams_in([*self._whole.modules(), loss], torch.Generator)
        self._streams = [torch.default_generator, *own_streams]
        self._unreached = {name for name, weight in self._weights.items() if weight.requires_grad}
        self._mend, self._skipped = Mend(), 0
        self._signature = inspect.signature(self._model.forward)

    def inputs_of(self, batch: Batch) -> Any:
        """As the model takes them: of a dict, the entries that it has arguments for."""
        inputs, known = batch.inputs, self._signature.parameters
        if not isinstance(inputs, Mapping):
            return inputs
        if any(each.kind == each.VAR_KEYWORD for each in known.values()):
            return dict(inputs)
        if taken := {name: value for name, value in inputs.items() if name in known}:
            return taken
        arrays = [value for value in inputs.values() if hasattr(value, "shape")]
        return arrays[0] if len(arrays) == 1 else dict(inputs)

    def look(self) -> Look:
        with self._on_copies(), torch.no_grad(), blaming_the_step(self._batches[0]):
            output = self._output(self._batches[0])
            loss = float(self._loss_at(output, self._batches[0]))
        is_array = isinstance(output, Tensor) and output.ndim > 0 and self._loss is not None
        targets = [self._target(batch, output) for batch in self._batches]
        known = [_fetched(each) for each in targets if isinstance(each, Tensor) and each.ndim]
        if not is_array:
            return Look(loss=loss, targets=known if self._loss is None else ())
        shape, dtype, device = tuple(output.shape), output.dtype, output.device

        def loss_of(values: NDArray[Any], batch: int) -> float:
            assert self._loss
            target = targets[batch].to(device)
            own = shape if target.shape == targets[0].shape else _resized(shape, targets[0], target)
            try:
                with torch.no_grad(), warnings_as("ignore"):
                    given = torch.tensor(values.copy(), dtype=dtype, device=device).expand(own)
                    return float(self._pure_loss(given.contiguous(), target).mean())
            except (RuntimeError, ValueError, IndexError, AssertionError):
                return math.nan

        found = _fetched(output[: first_rows(shape)])
        return Look(loss=loss, shape=shape, output=found, targets=known, loss_of=loss_of)

    def _pure_loss(self, output: Tensor, target: Tensor) -> Any:
        """Outside a trial. A loss may draw random numbers, or keep a running average."""
        assert self._loss
        is_module = isinstance(self._loss, nn.Module)
        with (
            rewinding(self._whole[1]) if is_module else contextlib.nullcontext(),
            torch.random.fork_rng(devices=[]),
        ):
            return self._loss(output, target)

    def wiring(self) -> Wiring:
        optimised = {id(each) for each in parameters_in(self._optimizer)}
        trainable = {name: each for name, each in self._weights.items() if each.requires_grad}
        return Wiring(
            list(trainable),
            [name for name in trainable if name in self._unreached],
            [name for name, each in trainable.items() if id(each) not in optimised],
        )

    def mended(self, mend: Mend) -> "TorchRehearsal | None":
        other = copy.copy(self)
        other._unreached = set()
        if mend.drop_activation:
            with self._on_copies(), torch.no_grad(), LastActivation() as activations:
                self._output(self._batches[0])
            if not activations.count:
                return None
            other._skipped = activations.count
        if mend.standardise_inputs:
            if not (batches := standardised(self._batches)):
                return None
            other._batches = batches
        other._mend = mend
        return other

    def restarted(self, change: Callable[[nn.Module], object]) -> "TorchRehearsal":
        """From the weights that `change` gives the copy."""
        other = copy.copy(self)
        with self._on_copies() as other._start:
            change(self._model)
        return other

    @contextlib.contextmanager
    def trial(self, mixes: bool = False) -> Iterator[TakeStep]:
        with self._on_copies() as weights:
            optimizer, shares = self._optimizer_of(weights)
            trainable = [each for each in weights.values() if each.requires_grad]
            batches = itertools.cycle(self._batches)

            @torch.enable_grad()
            def gradients(batch: Batch, seen: list[Losses]) -> Tensor:
                for each in trainable:
                    each.grad = None
                output = self._output(batch)
                loss = self._loss_at(output, batch)
                if loss.requires_grad and trainable:
                    loss.backward(inputs=trainable)  # no tensor of the user's gets a gradient
                    if self._max_grad_norm:
                        nn.utils.clip_grad_norm_(trainable, self._max_grad_norm)
                if not seen:  # L-BFGS calls this several times
                    mixed = self._mixed_loss(output, batch) if mixes else math.nan
                    seen.append(Losses(loss.item(), mixed))
                return loss.detach()

            def take_step(lr: float) -> Losses:
                for group, share in zip(optimizer.param_groups, shares, strict=True):
                    group["lr"] = lr * share
                batch, seen = next(batches), list[Losses]()
                closure: Any = functools.partial(gradients, batch, seen)
                with blaming_the_step(batch):
                    optimizer.step(closure)
                torch.clear_autocast_cache()  # or its casts of the weights would go stale
                self._unreached -= {
                    name for name in self._unreached if weights[name].grad is not None
                }
                return seen[0]

            yield take_step

    @torch.no_grad()
    def _mixed_loss(self, output: Any, batch: Batch) -> float:
        """A model that computes its own loss has to be run again."""
        target = batch.inputs if batch.target is None and self._loss is not None else batch.target
        if not (mixed := with_mixed_targets(batch, target)):
            return math.nan
        try:
            return self._loss_at(
                self._output(mixed) if self._loss is None else output, mixed
            ).item()
        except (RuntimeError, ValueError, IndexError):  # the targets are tied to their inputs
            return math.nan

    def _optimizer_of(self, weights: Mapping[str, Tensor]) -> tuple[Optimizer, list[float]]:
        """And each group's share of the rate."""
        optimizer = copied(self._optimizer, {id(self._weights[n]): w for n, w in weights.items()})
        own = {id(each) for each in weights.values()}
        for each in parameters_in(optimizer):
            if id(each) not in own:
                each.grad = None
        shares = [rate / self.setup.lr if self.setup.lr else 1.0 for rate in self._rates]
        if self._mend.optimise_all:
            optimizer.param_groups[0]["params"] += [weights[n] for n in self.wiring().not_optimised]
        if self._mend.drop_decay:
            for group in optimizer.param_groups:
                group["weight_decay"] = 0.0
        return optimizer, shares

    @contextlib.contextmanager
    def _on_copies(self) -> Iterator[dict[str, Tensor]]:
        """Gives the copies of the weights, by name. The model is in training mode."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            stack.enter_context(warnings_as("ignore"))
            if "torch._dynamo" in sys.modules:  # or each copy would be compiled anew
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(borrowed(self._streams, self._seed))
            stack.enter_context(borrowed_device_stream(self._like.device, self._seed))
            stack.enter_context(rewinding(self._whole))
            weights: dict[str, Any] = {
                name: nn.Parameter(start.detach().clone(), self._weights[name].requires_grad)
                for name, start in self._start.items()
            }
            twins = {id(self._weights[name]): twin for name, twin in weights.items()}
            for module in self._whole.modules():
                _swap_in(module, twins)
            if not self._model.training:  # else its modes stay: some layers may be frozen
                self._model.train()
            yield weights

    def _sent(self, arrays: Any) -> Any:
        def send(array: Any) -> Tensor:
            tensor = array if isinstance(array, Tensor) else torch.tensor(np.asarray(array))
            dtype = self._like.dtype if tensor.is_floating_point() else None
            return tensor.detach().to(self._like.device, dtype, copy=True)

        return map_arrays(send, arrays)

    def _output(self, batch: Batch) -> Any:
        inputs = self._sent(self.inputs_of(batch))
        args, kwargs = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
        if not isinstance(args, list | tuple) or hasattr(args, "_make"):
            args = [args]
        elif not self._takes(args, kwargs):
            args, kwargs = [inputs], {}
        if self._loss is None and batch.target is not None:
            target = self._sent(batch.target)
            if not batch.target_key and not self._takes([*args, target], kwargs):
                raise InputError(_NO_LOSS)
            args, kwargs = (
                (args, kwargs | {key: target})
                if (key := batch.target_key)
                else ([*args, target], kwargs)
            )
        with LastActivation(self._skipped) if self._skipped else contextlib.nullcontext():
            output = self._model(*args, **kwargs)
        if self._loss is not None and hasattr(output, "logits"):
            output = output.logits
        if added := self._mend.add_activation:
            return (
                output.sigmoid() if added[0] == "sigmoid" else getattr(output, added[0])(added[1])
            )
        return output

    def _takes(self, args: Any, kwargs: Any) -> bool:
        try:
            self._signature.bind_partial(*args, **kwargs)
        except TypeError:
            return False
        return not kwargs or any(name in self._signature.parameters for name in kwargs)

    def _target(self, batch: Batch, output: Any) -> Any:
        """Data with no targets is its own."""
        target = self._sent(batch.inputs if batch.target is None else batch.target)
        if self._mend.reshape_targets:
            target = target.reshape(-1, *output.shape[1:])
        if scale := self._mend.rescale_targets:
            target = (target - scale[0]) / scale[1]
        return target

    def _loss_at(self, output: Any, batch: Batch) -> Tensor:
        if self._loss is not None:
            loss = self._loss(output, self._target(batch, output))
            if not isinstance(loss, Tensor):
                raise InputError(
                    f"`loss` gave a {type(loss).__name__}: return the one tensor that you call"
                    " backward on."
                )
            return loss.mean() if loss.ndim else loss
        parts = output.values() if isinstance(output, Mapping) else output
        parts = parts if isinstance(output, Mapping | list | tuple) else [output]
        named = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
        for each in (named, *parts):
            if isinstance(each, Tensor) and not each.ndim:
                return each
        raise InputError(_NO_LOSS)


def _swap_in(module: nn.Module, twins: Mapping[int, Any]) -> None:
    """Inside `rewinding`, where the module's containers are copies."""
    for name, weight in module._parameters.items():
        module._parameters[name] = twins.get(id(weight), weight)
    for held in vars(module).values():
        if type(held) is list:
            held[:] = [twins.get(id(each), each) for each in held]


def _resized(shape: tuple[int, ...], first: Tensor, target: Tensor) -> tuple[int, ...]:
    """The output's shape for another batch, which may be shorter or hold longer sequences."""
    sizes = dict(zip(first.shape, target.shape, strict=False))
    return tuple(sizes.pop(size, size) for size in shape)


def _fetched(tensor: Tensor) -> NDArray[Any]:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
