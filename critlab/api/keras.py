"""`critlab.keras.Watch`, the callback that puts a Keras `fit` on the bench."""

from pathlib import Path
from typing import Any

import keras

from critlab.models.model import OwnModel, make_choices
from critlab.runs.watch import Watcher
from critlab.session.records import Session

Logs = dict[str, Any] | None

_OF_THE_WATCHER = (
    "every",
    "out",
    "overwrite",
    "resume",
    "config",
    "on_fault",
    "total_steps",
    "steps_per_epoch",
)


class Watch(keras.callbacks.Callback):  # type: ignore[misc]
    """Records each `fit` as a session that `critlab attach` shows live.

    With the `targets` of these `inputs`, each snapshot has the gradient of the compiled loss.
    It takes the options of `critlab.watch`. After `fit` has begun, `path` is the session's file.
    A later `fit` with the same callback adds a number to the name given as `out`.
    """

    def __init__(self, inputs: Any, targets: Any = None, **options: Any) -> None:
        super().__init__()
        self._inputs, self._targets, self._options = inputs, targets, options
        self._watcher: Watcher | None = None
        self._epoch: int | None = None
        self._epoch_length: int | None = None
        self._counted = self._seen = 0  # batches of this epoch: told to the watcher, and trained
        self._mean_loss = 0.0
        self._unreported: float | None = None

    @property
    def path(self) -> Path | None:
        return self._watcher.path if self._watcher else None

    @property
    def session(self) -> Session | None:
        return self._watcher.session if self._watcher else None

    @property
    def _lab(self) -> Watcher:
        assert self._watcher, "on_train_begin comes first"
        return self._watcher

    def on_train_begin(self, logs: Logs = None) -> None:
        if self._watcher:  # Keras tells callbacks nothing when a fit is interrupted
            self._watcher.__exit__(None, KeyboardInterrupt(), None)
        steps, epochs = self.params.get("steps"), self.params.get("epochs")
        self._epoch, self._epoch_length = None, steps
        known = {
            "steps_per_epoch": steps,
            "total_steps": (steps and epochs and steps * epochs) or None,
            "training": True,
        }
        choices = known | self._options
        options = {name: choices.pop(name) for name in _OF_THE_WATCHER if name in choices}
        if self._watcher:
            options["overwrite"] = False
        model = OwnModel(self.model, self._inputs, make_choices(**choices))
        if self._targets is not None:
            # Only now is the backend known to be TensorFlow.
            from critlab.models.keras.adapter import KerasAdapter
            from critlab.models.keras.loss import LossGradients

            assert isinstance(model.adapter, KerasAdapter)
            options["more_measures"] = LossGradients(model.adapter, self._inputs, self._targets)
        self._watcher = Watcher(model, starts=False, **options)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if self._epoch is None:  # only now does a callback learn of `initial_epoch`
            self._lab.start(epoch * self._epoch_length if self._epoch_length else None)
        self._epoch, self._counted, self._seen = epoch, 0, 0

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        # Any epoch may turn out to be the last, and the last snapshot needs its step's update.
        readings, step = self._lab.readings, self._lab.steps
        if not self._epoch_length:
            readings.pace.copy_if_affordable(lambda: readings.meter_next_step(step))
        elif batch + (self.model.steps_per_execution or 1) >= self._epoch_length:
            readings.meter_next_step(step)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        # Keras reports the epoch's running mean, and with steps_per_execution skips batches.
        seen = min(batch + 1, self.params.get("steps") or batch + 1)
        mean = float((logs or {}).get("loss", 0.0))
        before = self._mean_loss * self._seen if self._seen else 0.0
        self._unreported = (mean * seen - before) / max(1, seen - self._seen)
        self._mean_loss, self._seen = mean, seen
        if seen != self.params.get("steps"):  # an epoch's last step waits for the validation scores
            self._step()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        scores = logs or {}
        accuracies = (v for k, v in scores.items() if k.startswith("val_") and "acc" in k)
        self._step(test_loss=scores.get("val_loss"), accuracy=next(accuracies, None))
        self._epoch_length = self.params.get("steps") or self._seen
        # Early stopping may yet put back older weights.
        self._lab.readings.read_meter(self._lab.steps)

    def on_train_end(self, logs: Logs = None) -> None:
        self._lab.close()

    def _step(self, **scores: Any) -> None:
        self._lab.step(self._unreported, steps=self._seen - self._counted, **scores)
        self._counted, self._unreported = self._seen, None
