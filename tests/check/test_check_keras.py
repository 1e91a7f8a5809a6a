"""Keras models, with their compiled loss and optimiser."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import critlab
from tests.check import networks
from tests.check.networks import problems

X, LABELS = networks.X.numpy(), networks.LABELS.numpy()


def mlp(last=None, from_logits=True, optimizer="adam", middle=()):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((12,)),
            layers.Dense(32, "relu"),
            *(make() for make in middle),
            layers.Dense(5, last),
        ]
    )
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=from_logits))
    return model


def test_a_trial_is_what_fit_does():
    penalised = [lambda: layers.Dense(32, kernel_regularizer="l2"), layers.BatchNormalization]
    model = mlp("softmax", False, keras.optimizers.SGD(0.1, momentum=0.9), penalised)
    batches = list(zip(np.split(X, 32), np.split(LABELS, 32), strict=True))
    reading = critlab.check(model, batches)
    assert problems(reading) == {}
    (own,) = (trial for trial in reading.check.trials if trial.lr == 0.1)
    for batch in batches[:10]:
        model.train_on_batch(*batch)
    x, y = batches[10]
    assert own.losses[10] == pytest.approx(float(model.loss(y, model(x, training=True))), rel=1e-3)


def test_fit_is_the_same_to_the_bit():
    def bits(checks):
        model = mlp(middle=[layers.BatchNormalization, lambda: layers.Dropout(0.2)])
        data = tf.data.Dataset.from_tensor_slices((X, LABELS)).shuffle(512).batch(64)
        for epoch in range(2):
            if checks and epoch:  # when the optimiser has a state, and the data has been shuffled
                assert critlab.check(model, data).verdict.health == "healthy"
            model.fit(data.take(4), verbose=0, shuffle=False)
        return [each.numpy().tobytes() for each in (*model.variables, *model.optimizer.variables)]

    assert bits(checks=True) == bits(checks=False)


def test_logits_given_to_a_loss_that_takes_probabilities():
    reading = critlab.check(mlp(from_logits=False), (X, LABELS))
    assert problems(reading)["loss_mismatch"] == "fault"
    assert "from_logits=True" in reading.verdict.findings[0].remedy
    assert reading.check.remedies[0].helped


def test_a_softmax_before_a_loss_that_takes_logits():
    reading = critlab.check(mlp("softmax"), (X, LABELS))
    first = reading.verdict.findings[0]
    assert (first.code, reading.check.remedies[0].change) == (
        "output_activation",
        "without the softmax",
    )
    assert "from_logits=False" in first.remedy


def test_a_schedule_and_a_loss_that_are_passed():
    schedule = keras.optimizers.schedules.CosineDecay(0.0, 900, warmup_target=10.0, warmup_steps=99)
    model = mlp("softmax")
    reading = critlab.check(
        model, (X, LABELS), "sparse_categorical_crossentropy", keras.optimizers.Adam(schedule)
    )
    assert (reading.check.lr, reading.check.warms_up) == (10, True)
    assert list(problems(reading)) == ["rate_too_high"]


def test_a_bad_start_is_tuned_on_a_clone():
    tiny = keras.initializers.RandomNormal(stddev=1e-7, seed=0)
    middle = [lambda: layers.Dense(32, "relu", kernel_initializer=tiny)] * 2
    model = mlp(optimizer="sgd", middle=middle)
    before = model.get_weights()
    (tried,) = critlab.check(model, (X, LABELS)).check.remedies
    assert (tried.code, tried.helped) == ("vanishing", True)
    assert all(map(np.array_equal, before, model.get_weights()))


def test_a_model_with_no_loss_is_refused():
    with pytest.raises(critlab.InputError, match="compile it"):
        critlab.check(keras.Sequential([keras.Input((12,)), layers.Dense(5)]), (X, LABELS))


def test_a_heavy_regulariser_is_tried_without():
    heavy = keras.regularizers.L2(10)
    model = mlp(middle=[lambda: layers.Dense(32, "relu", kernel_regularizer=heavy)])
    reading = critlab.check(model, (X, LABELS))
    assert problems(reading) == {"decay_too_high": "fault"}
    assert model.fit(X, LABELS, epochs=6, verbose=0).history["loss"][-1] > 1.5


@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_a_softmax_over_one_value_fails_though_its_loss_falls():
    model = keras.Sequential(
        [keras.Input((12,)), layers.Dense(32, "relu"), layers.Dense(1, "softmax")]
    )
    model.compile("adam", "binary_crossentropy")
    reading = critlab.check(model, (X, networks.BINARY.numpy()))
    assert problems(reading)["output_activation"] == "fault"
