"""`critlab.transformers.Watch`, the callback that guards a Hugging Face `Trainer`."""

import contextlib
import dataclasses
import functools
import math
from typing import Any

from torch import nn
from transformers import Trainer, TrainerCallback
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK

from critlab.api.callback import Setup, WatchCallback, caller, scores_in
from critlab.errors import InputError
from critlab.models.torch.calls import Call, overheard, replaced
from critlab.models.torch.updates import scale_of

_ALWAYS_STORED = ("learning_rate", "per_device_train_batch_size", "gradient_accumulation_steps")
_NOT_OF_THE_TRAINING = ("output_dir", "run_name", "local_rank", "report_to", "hub_model_id")
_NOT_OF_THE_MODEL = ("id2label", "label2id", "transformers_version")
_OF_AN_ADAPTER = ("r", "lora_alpha", "lora_dropout")


class Watch(WatchCallback, TrainerCallback):  # type: ignore[misc]
    """Guards each `train`, records it as a session, and writes its figures to `report_to`.

    The inputs are those that the model gets first. To choose, pass `inputs`, and `model` for a part
    of it. The options are those of `critlab.watch`, and `on_fault` may also be "stop". With `out`,
    training from a checkpoint continues that session.
    """

    def __init__(self, inputs: Any = None, *, model: nn.Module | None = None, **options: Any):
        super().__init__(inputs, model, **options)
        self._trainer: Any = None
        self._listening = contextlib.ExitStack()
        self._is_waiting = False  # for the first batch
        self._loss: Any = None  # of the batches since the last step

    def on_init_end(self, *_: Any, **__: Any) -> None:
        """A Trainer tells its callbacks nothing of an error."""
        if trainer := caller(Trainer):
            trainer.train = functools.update_wrapper(
                functools.partial(self._train, trainer.train), trainer.train
            )

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._end(KeyboardInterrupt())  # if the last one was cut short unseen
        if not (trainer := caller(Trainer)):
            raise InputError("This callback is for a transformers.Trainer: use `critlab.watch`.")
        self._trainer, self._is_waiting, self._loss = trainer, True, None
        # Nor does it show them a batch, or a loss other than a mean with the NaNs left out.
        step = functools.partial(self._training_step, trainer.training_step)
        self._listening.enter_context(replaced(trainer, training_step=step))

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        loss, self._loss = self._loss, None
        if self._lab:
            self._step(loss, state.global_step - self._lab.steps)

    def on_evaluate(self, *_: Any, metrics: Any = None, **__: Any) -> None:
        if scores := scores_in(metrics or {}):
            self._step(None, 0, **scores)

    def on_log(self, args: Any, state: Any, *_: Any, logs: Any = None, **__: Any) -> None:
        if self._lab and state.log_history and "loss" in (logs or {}):
            state.log_history[-1] |= self.metrics

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # By `on_train_end` the loggers have closed, and the best weights may have been put back.
        if control.should_training_stop or (state.epoch or 0) >= state.num_train_epochs:
            self._take_last_snapshot()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._end()

    def _train(self, train: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._ending_on_error():
            return train(*args, **kwargs)

    def _training_step(self, step: Any, /, model: Any, *args: Any, **kwargs: Any) -> Any:
        with self._ending_on_error():
            if self._is_waiting:
                loss = self._first_step(model, lambda: step(model, *args, **kwargs))
            else:
                loss = step(model, *args, **kwargs)
        self._loss = loss.detach() + (0 if self._loss is None else self._loss)
        trainer = self._trainer
        if self._lab and trainer.accelerator.sync_gradients:
            optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
            self._lab.before_update(optimizer, scale_of(trainer.accelerator.scaler, loss.device))
        return loss

    def _first_step(self, wrapped: nn.Module, step: Any) -> Any:
        trainer, self._is_waiting = self._trainer, False
        calls: list[Call] = []
        with overheard([wrapped], lambda call: calls.append(call._replace(result=None))):
            loss = step()

        def network() -> tuple[nn.Module, Any]:
            model = trainer.model
            if self._inputs is not None:
                return model, self._inputs
            if not calls:
                raise InputError("`compute_loss` was not seen to call the model.")
            return model, calls[0]._replace(module=model).inputs()

        self._begin(network, trainer.state.global_step, _setup(trainer))
        return loss

    def _end(self, error: BaseException | None = None) -> None:
        self._listening.close()
        super()._end(error)

    def _stop_training(self) -> None:
        self._trainer.control.should_training_stop = True

    def _log(self, metrics: dict[str, float], step: int) -> None:
        """Not by `Trainer.log`, which would print them, and cancel the step's own entry."""
        trainer, loggers = self._trainer, tuple(INTEGRATION_TO_CALLBACK.values())
        for callback in trainer.callback_handler.callbacks:
            if isinstance(callback, loggers):
                arguments = trainer.args, trainer.state, trainer.control
                callback.on_log(*arguments, logs=dict(metrics), model=trainer.model)


def _setup(trainer: Any) -> Setup:
    args, model = (
        trainer.args,
        trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False),
    )
    defaults = {field.name: field.default for field in dataclasses.fields(args)}
    options = {
        name: value
        for name, value in args.to_dict().items()
        if name in _ALWAYS_STORED
        or (value != defaults.get(name) and isinstance(value, int | float | str))
    }
    options = {k: v for k, v in options.items() if k not in _NOT_OF_THE_TRAINING}
    if describe := getattr(getattr(model, "config", None), "to_diff_dict", None):
        options["config"] = {k: v for k, v in describe().items() if k not in _NOT_OF_THE_MODEL}
    for adapter in getattr(model, "peft_config", {}).values():
        options["peft"] = {k: v for k, v in vars(adapter).items() if k in _OF_AN_ADAPTER}
    try:
        batches = len(trainer.callback_handler.train_dataloader)
    except TypeError:  # a stream
        batches = 0
    per_epoch = math.ceil(batches / args.gradient_accumulation_steps)
    return Setup(model, options, trainer.state.max_steps, per_epoch)
