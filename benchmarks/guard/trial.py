"""Train a run, measure it with plain PyTorch, and say from its loss how it ended."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.diagnosis.families import bigru, conformer, gpt, swin
from benchmarks.diagnosis.tasks import Task
from benchmarks.guard.training import Family, Recipe, Training

# Progress is 0 at the loss of the best constant answer, and 1 at the family's reference loss.
HEALTHY, LEARNT, LOST, FLOOR = 0.75, 0.5, 0.3, -10.0
WINDOW, TAIL, MEASURE_EVERY = 21, 60, 20
# The attentions that are written out after a joint `qkv` layer, and their heads.
HEADS = {
    gpt.CausalAttention: gpt.HEADS,
    conformer.SelfAttention: conformer.HEADS,
    swin.WindowAttention: swin.HEADS,
}


@dataclass(frozen=True)
class Signs:
    dead: float = 0.0  # the share of units that no input turns on, in the worst ReLU layer
    logit: float = 0.0  # the largest attention logit


@dataclass(frozen=True)
class Trial:
    losses: np.ndarray
    progress: np.ndarray  # of a centred running median of the loss
    signs: list[Signs]  # every MEASURE_EVERY steps, while the weights are finite
    overflowed: bool  # at the first loss that was not finite, the weights and inputs still were

    @property
    def final(self) -> float:
        return float(np.median(self.progress[-TAIL:]))

    @property
    def outcome(self) -> str | None:
        """None for a run that is neither clearly healthy nor clearly doomed."""
        peak, tail = self.progress.max(), self.progress[-TAIL:]
        if self.final >= HEALTHY and tail.min() >= LEARNT and self.non_finite_at is None:
            return "healthy"
        if peak <= LOST:
            return "never_learns"
        if peak >= LEARNT and self.final <= LOST and tail.max() < peak / 2:
            return "fails_later"
        return None

    @property
    def fails_at(self) -> int | None:
        """The step from which the run never again has half of its best progress."""
        if self.outcome != "fails_later":
            return None
        return int(np.flatnonzero(self.progress >= self.progress.max() / 2)[-1]) + 1

    @property
    def non_finite_at(self) -> int | None:
        return next(map(int, np.flatnonzero(~np.isfinite(self.losses))), None)

    @property
    def signs_at_failure(self) -> Signs:
        """The worst signs up to 40 steps after the run was lost. A healthy run's count whole."""
        end = len(self.losses) if self.outcome == "healthy" else (self.fails_at or 20) + 40
        seen = self.signs[: end // MEASURE_EVERY + 1]
        return Signs(max(s.dead for s in seen), max(s.logit for s in seen))


def constant_loss(task: Task) -> float:
    if task.classifies:
        shares = task.y_train.flatten().bincount() / task.y_train.numel()
        return torch.special.entr(shares).sum().item()
    return task.y_train.var(0).mean().item()


def smooth(losses: np.ndarray) -> np.ndarray:
    padded = np.pad(np.nan_to_num(losses, nan=1e30, posinf=1e30), WINDOW // 2, "reflect")
    return np.median(sliding_window_view(padded, WINDOW), axis=1)


def progress_of(losses: np.ndarray, task: Task, reference: float) -> np.ndarray:
    constant = constant_loss(task)
    return ((constant - smooth(losses)) / (constant - reference)).clip(FLOOR)


@contextmanager
def queries_and_keys(model: nn.Module, change) -> Iterator[None]:
    """Pass the queries and keys of every attention, as (batch, head, time, size), to `change`."""
    attend = F.scaled_dot_product_attention

    def fused(q: Tensor, k: Tensor, *rest, **options) -> Tensor:
        return attend(*change(q, k), *rest, **options)

    def written_out(heads: int, _module: nn.Module, _inputs: tuple, qkv: Tensor) -> Tensor:
        q, k, v = qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        return torch.stack([*change(q, k), v]).permute(1, 3, 0, 2, 4).flatten(2)

    def pooled(context: nn.Module, inputs: tuple[Tensor], _logits: Tensor) -> Tensor:
        """Its one query is a weight, and its logits lack the usual scale."""
        scale = math.sqrt(context.in_features)
        q, k = change(scale * context.weight[None, None], inputs[0][:, None])
        return F.linear(k[:, 0], q[0, 0] / scale)

    with ExitStack() as stack:
        stack.enter_context(patch.object(F, "scaled_dot_product_attention", fused))
        for module in model.modules():
            if heads := HEADS.get(type(module)):
                stack.enter_context(module.qkv.register_forward_hook(partial(written_out, heads)))
            elif isinstance(module, bigru.AttentionPool):
                stack.enter_context(module.context.register_forward_hook(pooled))
        yield


def qk_norm(model: nn.Module):
    return queries_and_keys(model, lambda *both: [F.layer_norm(t, t.shape[-1:]) for t in both])


def leaky_relus(_model: nn.Module):
    return patch.object(torch, "relu", F.leaky_relu)


@torch.no_grad()
def measure(training: Training) -> Signs:
    dead, logits = [0.0], [0.0]
    channels_first = any(isinstance(module, nn.Conv1d) for module in training.model.modules())

    def relu(x: Tensor) -> Tensor:
        units = x.movedim(1, -1) if x.ndim == 4 or channels_first else x
        dead.append((units <= 0).flatten(0, -2).all(0).float().mean().item())
        return x.clamp_min(0)

    def note_logits(q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        products = (q.double() @ k.double().mT).nan_to_num(0, 0, 0)
        logits.append(products.abs().max().item() / math.sqrt(q.shape[-1]))
        return q, k

    with (
        torch.random.fork_rng(devices=[]),
        patch.object(torch, "relu", relu),
        queries_and_keys(training.model, note_logits),
        training.autocast(),
    ):
        training.model(training.inputs)
    return Signs(max(dead), max(logits))


def finite(model: nn.Module) -> bool:
    return all(parameter.isfinite().all() for parameter in model.parameters())


def train(family: Family, recipe: Recipe, reference: float, mend=None) -> Trial:
    """`mend` takes the model and gives a context that changes it, as `qk_norm` does."""
    training = Training(family, recipe)
    losses, signs, overflowed = np.full(recipe.steps, np.nan), [], False
    in_float16 = recipe.precision in ("float16", "scaler", "half")
    may_overflow = in_float16 and training.prepare(training.task.x_train).abs().max() < 65_504
    with mend(training.model) if mend else ExitStack():
        for step in range(recipe.steps):
            if step % MEASURE_EVERY == 0:
                signs.append(Signs() if mend else measure(training))
            sound = may_overflow and not overflowed and finite(training.model)
            losses[step] = training.step().item()
            if not math.isfinite(losses[step]):
                overflowed |= bool(sound)
                if not finite(training.model):
                    break  # no later loss can be finite
    return Trial(losses, progress_of(losses, training.task, reference), signs, overflowed)
