"""`critlab.keras.Watch`, the callback that guards a Keras `fit`."""

import functools
import math
import time
from typing import Any

import keras

from critlab.api.callback import Setup, WatchCallback, caller, scores_in
from critlab.runs.watch import Watcher
from critlab.session.traces import RATE

Logs = dict[str, Any] | None

# A schedule is slow to read. After the first steps, it may take this share of the time.
_DENSE_STEPS, _RATE_SHARE = 256, 0.003


class Watch(WatchCallback, keras.callbacks.Callback):  # type: ignore[misc]
    """Guards each `fit`, records it as a session, and adds its figures to each epoch's logs.

    With the `targets` of these `inputs`, each snapshot has the gradient of the compiled loss.
    The options are those of `critlab.watch`, and `on_fault` may also be "stop". With `out`, a `fit`
    from a later `initial_epoch` continues that session.
    """

    def __init__(self, inputs: Any, targets: Any = None, **options: Any) -> None:
        super().__init__(inputs, **options)
        self._targets = targets
        self._epoch_length: int | None = None
        self._counted = self._seen = 0  # batches of this epoch: told to the watcher, and trained
        self._mean_loss = 0.0
        self._unreported: dict[str, Any] = {}  # of the latest step
        self._rates_read, self._next_rate = 0, 0.0
        self._columns: list[str] = []

    def on_train_begin(self, logs: Logs = None) -> None:
        self._end(KeyboardInterrupt())  # Keras tells callbacks nothing when a fit is interrupted
        self._epoch_length, self._columns = self.params.get("steps"), []
        self._rates_read, self._next_rate = 0, 0.0
        if callbacks := caller(keras.callbacks.CallbackList):
            # Only those that come later see what is added to the logs. Being first, it also takes
            # its last snapshot before early stopping puts back older weights.
            callbacks.callbacks = sorted(callbacks.callbacks, key=lambda each: each is not self)
            for each in callbacks.callbacks:
                if isinstance(each, keras.callbacks.ProgbarLogger):
                    each.on_epoch_end = functools.partial(_without_figures, each)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if not self._lab:  # only now does a callback learn of `initial_epoch`
            with self._ending_on_error():
                self._start(epoch)
        self._counted = self._seen = 0

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._unreported = {RATE: self._rate()}
        # Any epoch may turn out to be the last, and the last snapshot needs its step's update.
        readings, step = self._open_lab.readings, self._open_lab.steps
        if batch + (self.model.steps_per_execution or 1) >= (self._epoch_length or 0):
            readings.pace.copy_if_affordable(lambda: readings.meter_next_step(step))

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        # Keras reports the epoch's running mean, and with steps_per_execution skips batches.
        seen = min(batch + 1, self.params.get("steps") or batch + 1)
        mean = float((logs or {}).get("loss", 0.0))
        before = self._mean_loss * self._seen if self._seen else 0.0
        self._unreported["loss"] = (mean * seen - before) / max(1, seen - self._seen)
        self._mean_loss, self._seen = mean, seen
        if seen != self.params.get("steps"):  # an epoch's last step waits for the validation scores
            self._report()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        lab = self._open_lab
        self._report(**scores_in(logs or {}))
        self._epoch_length = self.params.get("steps") or self._seen
        if logs is not None:  # a history or a CSV file needs the same columns in every epoch
            metrics = lab.metrics
            self._columns = self._columns or list(metrics)
            logs |= {name: metrics.get(name, math.nan) for name in self._columns}

    def on_train_end(self, logs: Logs = None) -> None:
        self._end()

    @property
    def _open_lab(self) -> Watcher:
        assert self._lab, "on_epoch_begin comes first"
        return self._lab

    def _start(self, epoch: int) -> None:
        steps, epochs = self.params.get("steps"), self.params.get("epochs")
        optimizer = self.model.optimizer
        options = optimizer.get_config() if isinstance(optimizer, keras.Optimizer) else {}
        options = {name: value for name, value in options.items() if value and name != "name"}
        options |= {"optimizer": type(optimizer).__name__, "epochs": epochs}
        setup = Setup(self.model, options, steps and epochs and steps * epochs, steps)
        lab = self._open(self.model, self._inputs, epoch > 0, setup)
        if self._targets is not None:
            # Only now is the backend known to be TensorFlow.
            from critlab.models.keras.adapter import KerasAdapter
            from critlab.models.keras.loss import LossGradients

            adapter = lab.model.adapter
            assert isinstance(adapter, KerasAdapter)
            lab.readings.measure_more = LossGradients(adapter, self._inputs, self._targets)
        lab.start(epoch * steps if steps else None)

    def _rate(self) -> float | None:
        """Of the step to come."""
        start, optimizer = time.monotonic(), self.model.optimizer
        if start < self._next_rate or not isinstance(optimizer, keras.Optimizer):
            return None
        rate = float(keras.ops.convert_to_numpy(optimizer.learning_rate))
        self._rates_read += 1
        if self._rates_read > _DENSE_STEPS:
            self._next_rate = start + (time.monotonic() - start) / _RATE_SHARE
        return rate

    def _report(self, **scores: Any) -> None:
        steps, self._counted = self._seen - self._counted, self._seen
        scalars, self._unreported = self._unreported, {}
        self._step(scalars.pop("loss", None), steps, **scalars, **scores)

    def _stop_training(self) -> None:
        self.model.stop_training = True


def _without_figures(bar: Any, epoch: int, logs: Logs = None) -> None:
    own = {name: value for name, value in (logs or {}).items() if not name.startswith("critlab/")}
    type(bar).on_epoch_end(bar, epoch, own)
