"""Trains a Keras model on copies of its variables and of its optimiser.

A stateless scope gives the model the copies' values, so it needs no config and is not written to.
"""

import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers.compile_utils import CompileLoss
from numpy.typing import NDArray

from critlab.errors import InputError
from critlab.measure.rehearsal import Look, Losses, Mend, Setup, TakeStep, Wiring, is_heavy_decay
from critlab.models.batches import Batch
from critlab.models.inputs import map_arrays
from critlab.models.interface import NotBuilt
from critlab.models.keras.loss import copy_of_loss, sent_as_by_fit
from critlab.models.keras.state import functions_inlined, replaced
from critlab.models.rehearsing import blaming_the_step, first_rows, standardised
from critlab.models.streams import borrowed, streams_in
from critlab.process_wide import warnings_as

Tensor = Any

_PLAIN = (keras.optimizers.SGD, keras.optimizers.Adadelta)
_SCHEDULE_STEPS = (0, *np.unique(np.geomspace(1, 50_000, 120).astype(int)))


def keras_rehearsal(
    model: Any, batches: list[Batch], loss: Any, optimizer: Any, scheduler: Any, seed: int
) -> tuple["KerasRehearsal", list[str]]:
    """What is not given is what the model was compiled with. The notes say what was assumed."""
    if not isinstance(model, keras.Model):
        raise InputError("A single layer cannot be trained: put it in a keras.Sequential.")
    if scheduler is not None:
        raise InputError("`scheduler` is for PyTorch: a Keras optimiser holds its own schedule.")
    if not model.built:
        raise NotBuilt("The model has no weights yet: give it a keras.Input, or call it once.")
    notes, compiled = [], getattr(model, "_compile_loss", None)
    if loss is None and compiled is None and type(model).compute_loss is keras.Model.compute_loss:
        raise InputError("The model has no loss: compile it, or pass `loss`.")
    if type(model).train_step is not keras.Model.train_step:
        notes.append("The model's own train_step was not used: its copy took plain steps.")
    optimizer = optimizer or getattr(model, "optimizer", None)
    if optimizer is None:
        notes.append("No optimiser was given, so Adam at 0.001 was checked.")
    with borrowed([], seed), blaming_the_step(batches[0]):
        optimizer = keras.optimizers.get(optimizer or "adam")
        own = copy_of_loss(compiled) if loss is None else CompileLoss(loss)
        return KerasRehearsal(model, batches, own, optimizer, seed), notes


def _setup_of(model: Any, optimizer: Any) -> Setup:
    rates, schedule = [float(optimizer.learning_rate)], optimizer._learning_rate
    if isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule):
        rates += [float(schedule(int(optimizer.iterations) + step)) for step in _SCHEDULE_STEPS]
    peak = float(f"{max(rates):.3g}")
    adaptive = not isinstance(optimizer, _PLAIN)
    return Setup(
        lr=peak,
        optimizer=type(optimizer).__name__,
        adaptive=adaptive,
        warms_up=peak > 1.01 * rates[0],
        decays_heavily=is_heavy_decay(optimizer.weight_decay or 0, adaptive)
        or any(w.regularizer for w in model.trainable_weights),
        length=sum(int(getattr(schedule, name, 0)) for name in ("warmup_steps", "decay_steps")),
    )


class KerasRehearsal:
    def __init__(
        self, model: Any, batches: list[Batch], loss: Any, optimizer: Any, seed: int
    ) -> None:
        self._model, self._batches, self._loss, self._seed = model, batches, loss, seed
        given = getattr(optimizer, "inner_optimizer", optimizer)  # under mixed precision
        self.setup = _setup_of(model, given)
        self._originals = list(model.variables)
        self._start: Sequence[Any] = [each.value for each in self._originals]
        self._copies = [
            keras.Variable(tf.zeros(each.shape, each.dtype), dtype=each.dtype, name=each.name)
            for each in self._originals
        ]
        trainable = {id(each) for each in model.trainable_weights}
        self._trained = [i for i, each in enumerate(self._originals) if id(each) in trainable]
        for original, twin in zip(self._originals, self._copies, strict=True):
            twin.constraint = original.constraint
        self._optimizer = self._twin_of(given, learning_rate=0.0)
        is_alike = [each.shape for each in given.variables] == [
            each.shape for each in self._optimizer.variables
        ]
        self._moments = [
            np.array(each) for each in (given if is_alike else self._optimizer).variables
        ]
        known = {id(each) for each in given._trainable_variables}
        self._lacking = [
            i for i in self._trained if given.built and id(self._originals[i]) not in known
        ]
        self._unreached: list[int] = []
        self._mend = Mend()
        if loss is not None:  # its first call makes variables, which a traced step may not
            with self._on_copies():
                output = self._output(self._sent(batches[0].inputs))
            with warnings_as("ignore"):
                loss(self._target(batches[0], output), output)

    def _twin_of(self, optimizer: Any, **changes: Any) -> Any:
        twin = type(optimizer).from_config(optimizer.get_config() | changes)
        twin.build([self._copies[index] for index in self._trained])
        return twin

    def inputs_of(self, batch: Batch) -> Any:
        """A dict with one entry is that entry, unless the model's input is a dict too."""
        inputs = batch.inputs
        takes_one = hasattr(getattr(self._model, "_inputs_struct", None), "shape")
        is_single = isinstance(inputs, dict) and len(inputs) == 1
        if is_single and (takes_one or isinstance(self._model, keras.Sequential)):
            return next(iter(inputs.values()))
        return inputs

    def look(self) -> Look:
        batch = self._batches[0]
        with self.trial() as take_step:
            loss = take_step(0.0).own
        with self.trial(), self._on_copies():
            output = self._output(self._sent(batch.inputs))
        targets = [self._target(each, output) for each in self._batches]
        if self._loss is None or not tf.is_tensor(output) or not tf.is_tensor(targets[0]):
            return Look(loss=loss)
        shape = tuple(output.shape)

        def loss_of(values: NDArray[Any], index: int) -> float:
            target, weights = targets[index], self._batches[index].weights
            rows = (len(target), *shape[1:])
            try:
                given = tf.constant(np.broadcast_to(values, rows), output.dtype)
                return float(self._loss(target, given, self._sent(weights, as_inputs=False)))
            except (ValueError, tf.errors.InvalidArgumentError):
                return math.nan

        found = tf.cast(output[: first_rows(shape)], tf.float32).numpy()
        known = [each.numpy() for each in targets]
        return Look(loss=loss, shape=shape, output=found, targets=known, loss_of=loss_of)

    def wiring(self) -> Wiring:
        parts = (self._trained, self._unreached, self._lacking)
        return Wiring(*([self._originals[index].path for index in part] for part in parts))

    def mended(self, mend: Mend) -> "KerasRehearsal | None":
        if mend.drop_activation and not self._without_activation():
            return None
        other = copy.copy(self)
        other._mend, other._unreached = mend, []
        if mend.standardise_inputs:
            if not (batches := standardised(self._batches)):
                return None
            other._batches = batches
        if mend.drop_decay:
            other._optimizer = self._twin_of(self._optimizer, weight_decay=0.0)
        vars(other).pop("_step", None)
        return other

    def restarted(self, change: Callable[[Any], object]) -> "KerasRehearsal | None":
        """From the weights that `change` gives a clone. None if the model cannot be cloned."""
        with borrowed([], self._seed):
            try:
                clone = keras.models.clone_model(self._model)
                if not clone.built:
                    clone(self._sent(self._batches[0].inputs))
            except (NotImplementedError, TypeError, ValueError):
                return None
            if {id(each) for each in clone.variables} & {id(each) for each in self._originals}:
                return None
            clone.set_weights(self._model.get_weights())
            change(clone)
        tuned = {
            id(old): new.value for old, new in zip(self._model.weights, clone.weights, strict=True)
        }
        other = copy.copy(self)
        other._start = [tuned.get(id(each), each.value) for each in self._originals]
        return other

    @contextlib.contextmanager
    def trial(self, mixes: bool = False) -> Iterator[TakeStep]:
        for twin, start in zip(self._copies, self._start, strict=True):
            twin.value.assign(start)
        for moment, start in zip(self._optimizer.variables, self._moments, strict=True):
            moment.value.assign(start)
        batches = itertools.cycle(self._batches)

        def take_step(lr: float) -> Losses:
            batch = next(batches)
            self._optimizer.learning_rate = lr
            given = (self._sent(each, as_inputs=False) for each in (batch.target, batch.weights))
            with blaming_the_step(batch):
                return Losses(*map(float, self._step(self._sent(batch.inputs), *given).numpy()))

        with (
            borrowed(streams_in([self._model]), self._seed),
            warnings_as("ignore"),
        ):
            yield take_step

    @functools.cached_property
    def _step(self) -> Callable[..., Tensor]:
        """Gives the `Losses` less the regularisers' penalties, which a constant has not."""
        model, weights = self._model, [self._copies[index] for index in self._trained]

        def step(inputs: Any, target: Any, sample_weights: Any) -> Tensor:
            with tf.GradientTape() as tape, self._on_copies() as scope:
                output = self._output(inputs)
                target = self._target(Batch(inputs, target), output)
                loss = model._compute_loss(inputs, target, output, sample_weights, training=True)
                mixed = tf.constant(math.nan, loss.dtype)
                if target is not None:
                    rolled = map_arrays(lambda a: tf.roll(a, 1, 0), (target, sample_weights))
                    mixed = model._compute_loss(inputs, rolled[0], output, rolled[1], training=True)
                penalty = sum(tf.cast(tf.reduce_sum(each), loss.dtype) for each in model.losses)
                lowered = loss
                if self._mend.drop_decay:
                    for each in model._get_regularization_losses():
                        lowered -= tf.cast(each, loss.dtype)
            for index, original in enumerate(self._originals):
                if index not in self._trained:
                    self._copies[index].assign(scope.get_current_value(original))
            gradients = tape.gradient(lowered, [each.value for each in weights])
            self._unreached = [
                i for i, g in zip(self._trained, gradients, strict=True) if g is None
            ]
            skipped = () if self._mend.optimise_all else self._lacking
            pairs = [
                (gradient, self._copies[index])
                for index, gradient in zip(self._trained, gradients, strict=True)
                if gradient is not None and index not in skipped
            ]
            if pairs:
                self._optimizer.apply_gradients(pairs)
            return tf.stack([loss, mixed]) - (penalty if self._loss is not None else 0)

        return tf.function(step, reduce_retracing=True, autograph=False)  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def _on_copies(self) -> Iterator[Any]:
        values = [(old, new.value) for old, new in zip(self._originals, self._copies, strict=True)]
        with contextlib.ExitStack() as stack:
            stack.enter_context(functions_inlined())
            stack.enter_context(replaced(self._model, "_compile_loss", self._loss))
            if self._mend.drop_activation and (change := self._without_activation()):
                stack.enter_context(replaced(*change))
            yield stack.enter_context(keras.StatelessScope(values, collect_losses=True))

    def _without_activation(self) -> tuple[Any, str, object] | None:
        """A layer, and the attribute to replace in it."""
        last = self._model
        while getattr(last, "layers", None):
            last = last.layers[-1]
        if isinstance(last, keras.layers.Softmax | keras.layers.ReLU):
            return last, "call", lambda inputs, *_, **__: inputs
        has_one = getattr(last, "activation", None) not in (None, keras.activations.linear)
        return (last, "activation", keras.activations.linear) if has_one else None

    def _sent(self, arrays: Any, as_inputs: bool = True) -> Any:
        arrays = self.inputs_of(Batch(arrays, None)) if as_inputs else arrays
        return map_arrays(lambda a: a if tf.is_tensor(a) else sent_as_by_fit(np.asarray(a)), arrays)

    def _output(self, inputs: Any) -> Any:
        output = self._model(inputs, training=True)
        if added := self._mend.add_activation:
            axis = {} if added[0] == "sigmoid" else {"axis": added[1]}
            return keras.activations.get(added[0])(output, **axis)
        return output

    def _target(self, batch: Batch, output: Any) -> Any:
        """Data with no targets is its own."""
        is_own = batch.target is None and self._loss is not None
        target = self._sent(batch.inputs if is_own else batch.target, as_inputs=is_own)
        if self._mend.reshape_targets:
            target = tf.reshape(target, [-1, *output.shape[1:]])
        if scale := self._mend.rescale_targets:
            target = (tf.cast(target, output.dtype) - scale[0]) / scale[1]
        return target
