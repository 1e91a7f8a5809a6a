"""`critlab.keras.Watch`, the callback that puts a Keras `fit` on the bench."""

import itertools
from pathlib import Path
from typing import Any

import keras

from critlab.api.user_models import watch
from critlab.runs.watch import Watcher
from critlab.session.records import Session

Logs = dict[str, Any] | None


class Watch(keras.callbacks.Callback):  # type: ignore[misc]
    """Records each `fit` as a session that `critlab attach` shows live.

    It takes the options of `critlab.watch`. After `fit` has begun, `path` is the session's file.
    A later `fit` with the same callback adds a number to the name given as `out`.
    """

    def __init__(self, inputs: Any, **options: Any) -> None:
        super().__init__()
        self._inputs, self._options = inputs, options
        self._watcher: Watcher | None = None
        self._counted = self._seen = 0  # batches of this epoch: told to the watcher, and trained
        self._mean_loss = 0.0
        self._unreported: float | None = None

    @property
    def path(self) -> Path | None:
        return self._watcher.path if self._watcher else None

    @property
    def session(self) -> Session | None:
        return self._watcher.session if self._watcher else None

    def on_train_begin(self, logs: Logs = None) -> None:
        if self._watcher:  # Keras tells callbacks nothing when a fit is interrupted
            self._watcher.__exit__(None, KeyboardInterrupt(), None)
        steps, epochs = self.params.get("steps"), self.params.get("epochs")
        known = {
            "steps_per_epoch": steps,
            "total_steps": (steps and epochs and steps * epochs) or None,
        }
        options = known | self._options
        if self._watcher and options.get("out"):
            options["out"] = _free_name(Path(options["out"]).expanduser())
        self._watcher = watch(self.model, self._inputs, **options)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._counted = self._seen = 0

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

    def on_train_end(self, logs: Logs = None) -> None:
        assert self._watcher, "on_train_begin comes first"
        self._watcher.close()

    def _step(self, **scores: Any) -> None:
        assert self._watcher, "on_train_begin comes first"
        self._watcher.step(self._unreported, steps=self._seen - self._counted, **scores)
        self._counted, self._unreported = self._seen, None


def _free_name(taken: Path) -> Path:
    names = (taken.with_stem(f"{taken.stem}-{number}") for number in itertools.count(2))
    return next(name for name in names if not name.exists())
