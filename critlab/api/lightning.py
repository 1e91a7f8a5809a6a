"""`critlab.lightning.Watch`, the callback that guards a Lightning `fit`."""

import importlib
import math
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from critlab.api.callback import Setup, WatchCallback, scores_in
from critlab.models.torch.lightning import FirstStep
from critlab.models.torch.updates import scale_of

# Lightning comes as two packages, and the trainer of one refuses the callbacks of the other.
_IS_STANDALONE = "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules
_lightning = importlib.import_module("pytorch_lightning" if _IS_STANDALONE else "lightning.pytorch")


class Watch(WatchCallback, _lightning.Callback):  # type: ignore[name-defined,misc]
    """Guards each `fit`, records it as a session, and writes its figures to the trainer's loggers.

    The network and its inputs are those of the first `training_step`. To choose, pass the `model`
    and the `inputs` that it takes. The options are those of `critlab.watch`, and `on_fault` may
    also be "stop". With `out`, a `fit` from a checkpoint continues that session.
    """

    def __init__(self, inputs: Any = None, *, model: nn.Module | None = None, **options: Any):
        super().__init__(inputs, model, **options)
        self._trainer: Any = None
        self._first_step: FirstStep | None = None
        self._is_waiting = False  # for the first backward pass
        self._global_step = 0
        self._losses: list[Any] = []  # of the batches since the last step
        self._backward_loss: Any = None

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._trainer, self._is_waiting = trainer, True
        self._global_step, self._losses = trainer.global_step, []

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        self._backward_loss = None
        if self._is_waiting and self._part is None:
            self._stop_listening()
            self._first_step = FirstStep(module, trainer.strategy.model, batch, index)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def on_before_backward(self, trainer: Any, module: Any, loss: Any) -> None:
        """Under manual optimisation, `training_step` need not return its loss."""
        if self._first_step:
            self._first_step.close()
        if not module.automatic_optimization and self._backward_loss is None:
            scale = self._scale(module)
            self._backward_loss = loss.detach() / (1 if scale is None else scale)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def on_after_backward(self, trainer: Any, module: Any) -> None:
        """The weights are still those of the start, and the step's activations have been freed."""
        if self._is_waiting:
            self._is_waiting = False
            self._begin(self._network, self._global_step, _setup(trainer, module))
            self._stop_listening()
        if (
            self._lab
            and module.automatic_optimization
            and not trainer.fit_loop._should_accumulate()
        ):
            self._lab.before_update(trainer.optimizers[0], self._scale(module))

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        self._stop_listening()
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if (loss := self._backward_loss if loss is None else loss) is not None:
            self._losses.append(loss)
        if steps := trainer.global_step - self._global_step:
            losses, self._losses, self._global_step = self._losses, [], trainer.global_step
            # Lightning has divided each by a full count, also in an epoch's short last step.
            mean = sum(losses) * (trainer.accumulate_grad_batches / len(losses)) if losses else None
            self._step(mean, steps)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._lab and (scores := scores_in(trainer.callback_metrics)):
            self._step(None, 0, **scores)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._end()
        self._trainer = None

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._stop_listening()
        # A job that is pre-empted has not failed.
        self._end(KeyboardInterrupt() if trainer.received_sigterm else exception)
        self._trainer = None

    def _network(self) -> tuple[nn.Module, Any]:
        assert self._first_step, "a batch starts before its backward pass"
        return self._first_step.network(self._inputs)

    def _stop_listening(self) -> None:
        if self._first_step:
            self._first_step.close()
            self._first_step = None

    def _scale(self, module: Any) -> Any:
        return scale_of(getattr(self._trainer.precision_plugin, "scaler", None), module.device)

    def _stop_training(self) -> None:
        self._trainer.should_stop = True

    def _log(self, metrics: dict[str, float], step: int) -> None:
        """Not by `self.log`, which keeps only every 50th step, and would reach other callbacks."""
        for logger in self._trainer.loggers:
            logger.log_metrics(metrics, step)


def _setup(trainer: Any, module: Any) -> Setup:
    options = {
        "precision": trainer.precision,
        "accumulate_grad_batches": trainer.accumulate_grad_batches,
        "gradient_clip_val": trainer.gradient_clip_val,
        "world_size": trainer.world_size,
        **getattr(trainer.datamodule, "hparams", {}),
        **module.hparams,
    }
    if not module.automatic_optimization:  # a batch may take any number of steps
        return Setup(module, options, trainer.max_steps, None)
    batches = trainer.num_training_batches / trainer.accumulate_grad_batches
    per_epoch = math.ceil(batches) if math.isfinite(batches) else None
    return Setup(module, options, trainer.estimated_stepping_batches, per_epoch)
