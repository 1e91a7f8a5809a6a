"""What a PyTorch training step shows by itself: its rate, its gradient's norm and its precision."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from math import isfinite
from time import monotonic
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import unserializable_hook

from critlab.errors import InputError
from critlab.models.torch.state import is_sharded
from critlab.session.traces import GRADIENT_NORM, RATE

# After the first steps, the norm is taken only as often as keeps it to this share of the time.
_DENSE_STEPS, _NORM_SHARE = 256, 0.0015
_SHORT = 512
_STEPS_TO_SEE_PRECISION, _SAMPLE = 30, 4096


def before_each_update(call: Callable[[Any], None]) -> Callable[[], None]:
    """Through a global hook, so that no optimiser is changed. Returns what removes it."""

    def hook(optimizer: Any, args: Any, kwargs: Any) -> Any:
        if is_compiling():
            return None
        if len(args) == 1 and not kwargs:
            call(optimizer)
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            call(optimizer)
            return None

        def then_call() -> Any:  # the gradients are the closure's to make, as under Lightning
            loss = closure()
            call(optimizer)
            return loss

        if "closure" in kwargs:
            return args, kwargs | {"closure": then_call}
        return (args[0], then_call, *args[2:]), kwargs

    return register_optimizer_step_pre_hook(hook).remove


class Updates:
    """Follows `optimizer`, or else whichever optimisers hold the model's parameters.

    `on_nan` is called while a gradient that is not finite has yet to reach the weights. Only a CPU
    can tell that without waiting.
    """

    def __init__(self, model: nn.Module, optimizer: Any, on_nan: Callable[[], None]) -> None:
        if optimizer is not None and not hasattr(optimizer, "param_groups"):
            raise InputError(f"`optimizer` must be a PyTorch one, not {type(optimizer).__name__}.")
        self._weights, self._on_nan = list(model.parameters()), on_nan
        self._ours = set(map(id, self._weights))
        if optimizer is not None:
            self._ours &= held_by(optimizer)
            if not self._ours:
                raise InputError(
                    "`optimizer` holds none of this model's parameters, so it cannot train it:"
                    " make it from model.parameters(), after any change of the model."
                )
        self._given, self._is_sharded = optimizer, is_sharded(model)
        trained = [weight for weight in self._weights if weight.requires_grad]
        self._first = min(trained[:2], key=torch.numel, default=torch.zeros(0))
        is_short = self._first.ndim == 1 and len(self._first) <= _SHORT
        self._total = _sum_of_list if is_short else _sum
        self._latest: Any = None
        self._follows: dict[int, bool] = {}
        self._found: dict[str, Any] = {}
        self._steps, self._next_norm = 0, 0.0
        self.optimizer_name = "" if optimizer is None else type(optimizer).__name__
        self._is_half = any(weight.dtype == torch.float16 for weight in self._weights)
        self._hooks, self._precision_hook = ExitStack(), ExitStack()
        self._gradient_sample: Tensor | None = None

    def listen(self) -> None:
        self._hooks.callback(before_each_update(self.before_update))
        matrices = [each for each in self._weights if each.requires_grad and each.ndim > 1]
        if matrices and not self._is_half:  # the first and the last may be tied embeddings
            hook = unserializable_hook(lambda gradient: self._see_precision(gradient))
            self._precision_hook.enter_context(matrices[len(matrices) // 2].register_hook(hook))

    def close(self) -> None:
        self._hooks.close()
        self._precision_hook.close()

    def _see_precision(self, gradient: Tensor) -> None:
        """Autocast leaves no mark outside its block, but a gradient keeps the digits it had."""
        if type(gradient) is Tensor and not gradient.is_sparse:
            self._gradient_sample = gradient.detach().flatten()[:_SAMPLE].nan_to_num(0, 0, 0)

    def in_float16(self) -> bool:
        """It waits for the device, so it is for the time of a reading."""
        sample, self._gradient_sample = self._gradient_sample, None
        # Otherwise it is in bfloat16, or has been zero or overflowed so far.
        is_clear = sample is not None and bool((sample != sample.bfloat16()).any())
        if sample is not None and is_clear:
            self._is_half = bool((sample == sample.half()).all())
        if is_clear or self._steps > _STEPS_TO_SEE_PRECISION:
            self._precision_hook.close()
        return self._is_half

    def take(self) -> dict[str, Any]:
        """The scalars of the update since the last call. They may still be on the device."""
        found, self._found = self._found, {}
        self._steps += 1
        if not found and self._given is not None:  # its step was compiled, or skipped
            return {RATE: _rate(self._given)}
        return found

    def before_update(self, optimizer: Any, scale: Tensor | None = None) -> None:
        """The first call of a step counts. `scale` is what the gradients are multiplied by."""
        if self._found or not (optimizer is self._latest or self._is_followed(optimizer)):
            return
        try:
            self._found = {RATE: _rate(optimizer)}
            if self._is_sharded:  # it would take every rank
                return
            # A fused optimiser gets the scale of a GradScaler, and skips a step that overflowed.
            scale = optimizer.__dict__.get("grad_scale", scale)
            if monotonic() >= self._next_norm:
                broken = self._take_norm(scale)
            else:  # a NaN anywhere spreads back to the first layer
                first = self._first.grad
                broken = first is not None and first.is_cpu and not isfinite(self._total(first))
            if broken and scale is None:
                self._on_nan()
        except Exception:  # this runs inside the user's optimiser, which must go on
            self._next_norm = math.inf

    def _is_followed(self, optimizer: Any) -> bool:
        if id(optimizer) not in self._follows:
            self._follows[id(optimizer)] = not self._ours.isdisjoint(held_by(optimizer))
        if self._follows[id(optimizer)]:
            self._latest, self.optimizer_name = optimizer, type(optimizer).__name__
        return self._follows[id(optimizer)]

    def _take_norm(self, scale: Tensor | None) -> bool:
        """True if it is known not to be finite."""
        start = monotonic()
        if not (gradients := _gradients(self._weights)):
            return False
        norm = nn.utils.get_total_norm(gradients)
        self._found[GRADIENT_NORM] = norm if scale is None else norm / scale
        if self._steps >= _DENSE_STEPS:
            self._next_norm = start + (monotonic() - start) / _NORM_SHARE
        return norm.is_cpu and not isfinite(norm.item())


def _sum_of_list(values: Tensor) -> float:
    """For a short vector, this is quicker than PyTorch's own."""
    return float(sum(values.tolist()))


def _sum(values: Tensor) -> float:
    return float(values.sum())


def held_by(optimizer: Any) -> set[int]:
    return {id(weight) for group in optimizer.param_groups for weight in group["params"]}


def _rate(optimizer: Any) -> Any:
    """The largest, unless comparing them would wait for a device."""
    if len(groups := optimizer.param_groups) == 1:
        return groups[0].get("lr")
    rates = [group.get("lr") for group in groups]
    return max(rates) if all(isinstance(rate, float) for rate in rates) else rates[0]


def _gradients(weights: list[nn.Parameter]) -> list[Tensor]:
    found = [gradient for weight in weights if (gradient := weight.grad) is not None]
    return [each.coalesce().values() if each.is_sparse else each for each in found]


def scale_of(scaler: Any, device: torch.device) -> Tensor | None:
    """What a GradScaler multiplies the loss by. Its `get_scale` would wait for the device."""
    is_on = scaler is not None and scaler.is_enabled()
    return scaler.scale(torch.ones((), device=device)) if is_on else None
