"""A recipe for a training run, and the loop that follows it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from benchmarks.diagnosis.knobs import Knobs
from benchmarks.diagnosis.starts import initialise
from benchmarks.diagnosis.tasks import Task

INPUTS = 64
JOLT_STEPS = 3
AUTOCAST = {"bfloat16": torch.bfloat16, "float16": torch.float16, "scaler": torch.float16}
KNOBS = {knob.name for knob in fields(Knobs)}


@dataclass(frozen=True)
class Family:
    """An architecture with a task."""

    name: str
    split: Literal["fit", "held_out"]
    task: Callable[[], Task]
    model: Callable[[Knobs], nn.Module]
    knobs: Knobs  # a sound network
    adam_rate: float  # a rate that suits it
    sgd_rate: float  # the same, for SGD with momentum
    plan: str  # the scenario of each run, with spaces between
    # Changes to the recipes of the scenarios whose names hold the key.
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def sound_rate(self, optimizer: str) -> float:
        return self.sgd_rate if optimizer == "momentum" else self.adam_rate


@dataclass(frozen=True)
class Recipe:
    seed: int = 0
    steps: int = 400
    optimizer: str = "adam"  # adam, adamw, momentum or rmsprop
    rate: float = 1e-3  # at its peak
    decay: float = 0.0
    warm_up: int = 0
    schedule: str = "constant"  # after the warm-up: constant, cosine or steps. Or one_cycle
    clip: float = 0.0
    batch: int = 0  # 0 is the task's own
    precision: str = "float32"  # one of AUTOCAST, or `half` for float16 weights
    pretrain: int = 0  # steps of sound training before the run starts
    jolt_at: int = 0  # for JOLT_STEPS from this step, the rate is `jolt` times its schedule
    jolt: float = 1.0
    knobs: Mapping[str, Any] = field(default_factory=dict)  # changes to the family's network

    def but(self, **changes: Any) -> "Recipe":
        """A copy with other values for its own fields, or for the network's knobs."""
        knobs = {name: changes.pop(name) for name in sorted(KNOBS & changes.keys())}
        return replace(self, **{"knobs": {**self.knobs, **knobs}, **changes})

    def rate_factor(self, step: int) -> float:
        factor = self.jolt if self.jolt_at <= step < self.jolt_at + JOLT_STEPS else 1.0
        if step < self.warm_up:
            return factor * (step + 1) / self.warm_up
        done = min((step - self.warm_up) / max(self.steps - self.warm_up, 1), 1)
        if self.schedule == "cosine":
            return factor * (1 + math.cos(math.pi * done)) / 2
        if self.schedule == "steps":
            return factor * 0.1 ** ((done >= 0.6) + (done >= 0.85))
        return factor


def make_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    options = {"params": model.parameters(), "lr": recipe.rate, "weight_decay": recipe.decay}
    match recipe.optimizer:
        case "adam":
            return torch.optim.Adam(**options, fused=True)
        case "adamw":
            return torch.optim.AdamW(**options, betas=(0.9, 0.95), fused=True)
        case "momentum":
            return torch.optim.SGD(**options, momentum=0.9)
        case "rmsprop":
            return torch.optim.RMSprop(**options, alpha=0.9, foreach=True)
    raise ValueError(f"no such optimizer: {recipe.optimizer}")


class Training:
    """A run at step 0. Like a user's script, it seeds torch's generator, which dropout uses."""

    def __init__(self, family: Family, recipe: Recipe, model: nn.Module | None = None) -> None:
        self.recipe, self.task = recipe, family.task()
        self.knobs = replace(family.knobs, **recipe.knobs)
        torch.manual_seed(recipe.seed)
        self.model = self.build(family) if model is None else model
        self.optimizer = make_optimizer(self.model, recipe)
        schedulers = torch.optim.lr_scheduler
        if recipe.schedule == "one_cycle":
            self.scheduler = schedulers.OneCycleLR(self.optimizer, recipe.rate, recipe.steps + 1)
        else:
            self.scheduler = schedulers.LambdaLR(self.optimizer, recipe.rate_factor)
        # The scale starts too high, so the first steps are skipped while it comes down.
        self.scaler = torch.amp.GradScaler("cpu", 2.0**22, enabled=recipe.precision == "scaler")
        self.batches = torch.Generator().manual_seed(recipe.seed)
        self.inputs = self.prepare(self.task.x_train[:INPUTS]).clone()

    def build(self, family: Family) -> nn.Module:
        model = family.model(self.knobs)
        initialise(model, self.knobs)
        if self.recipe.pretrain:
            sound = Recipe(self.recipe.seed + 1, rate=family.adam_rate, knobs=self.recipe.knobs)
            earlier = Training(family, sound, model)
            for _ in range(self.recipe.pretrain):
                earlier.step()
            model.zero_grad()
        return model.half() if self.recipe.precision == "half" else model

    def prepare(self, x: Tensor) -> Tensor:
        x = self.task.rescale(x, self.knobs.scale)
        return x.half() if self.recipe.precision == "half" and x.is_floating_point() else x

    def autocast(self) -> torch.autocast:
        """The context in which the model runs."""
        dtype = AUTOCAST.get(self.recipe.precision)
        return torch.autocast("cpu", dtype, enabled=dtype is not None)

    def step(self) -> Tensor:
        """Train on one batch and return its loss, finite or not."""
        size = self.recipe.batch or self.task.batch
        rows = torch.randint(len(self.task.x_train), (size,), generator=self.batches)
        self.optimizer.zero_grad()
        with self.autocast():
            output = self.model(self.prepare(self.task.x_train[rows]))
        loss = self.task.loss(output.float(), self.task.y_train[rows])
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        if self.recipe.clip:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()
        return loss.detach()
