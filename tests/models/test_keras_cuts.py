"""Keras models whose gradient is cut where their signal is not."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import critlab
from tests.models.test_keras import gaussian, tape_gain

INPUTS = gaussian(8, 6)


def fine(h):
    return tf.round(64 * h) / 64


@tf.custom_gradient
def rounded_with_a_gradient(h):
    return fine(h), lambda gradient: gradient


class Branch(layers.Layer):
    """With weights of its own, and no layer inside."""

    def __init__(self, through, **options):
        super().__init__(**options)
        self.through, self.kernel = through, self.add_weight((6, 6))

    def call(self, x):
        return x + 2 * self.through(tf.tanh(x @ self.kernel))


def residual(style, through):
    keras.utils.set_random_seed(0)
    x = start = keras.Input((6,))
    for name in "ab":
        if style == "layer":
            x = Branch(through, name=name)(x)
            continue
        branch = layers.Dense(6, "tanh", name=name)(x)
        branch = layers.Lambda(through)(branch) if style == "lambda" else through(branch)
        x = layers.Add()([x, 2 * branch])
    return keras.Model(start, x)


@pytest.mark.parametrize(
    ("style", "through", "kind"),
    [
        ("functional", ops.stop_gradient, "detach"),
        ("lambda", fine, "rounding"),
        ("layer", tf.stop_gradient, "detach"),
        ("layer", lambda h: h + tf.stop_gradient(fine(h) - h), "straight_through"),
        ("layer", rounded_with_a_gradient, None),
    ],
)
def test_a_branch_with_no_gradient_counts_in_the_gain_and_is_found(style, through, kind):
    reading = critlab.probe(residual(style, through), INPUTS, probes=100)
    real = tape_gain(residual(style, lambda h: h), INPUTS)
    assert reading.gain[-1] == pytest.approx(real, rel=0.1) and real > 3
    cuts = [(cut.kind, cut.before, cut.whole) for cut in reading.session.structure.cuts]
    assert kind is None or reading.session.structure.mismatch is None
    assert cuts == ([(kind, "a", False), (kind, "b", False)] if kind else [])
    assert ("cut_gradient" in [each.code for each in reading.verdict.findings]) == bool(kind)


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
def test_a_whole_cut_is_a_fault_and_the_loss_keeps_its_own_gradient():
    hidden = [layers.Dense(6, "tanh"), layers.Lambda(tf.stop_gradient), layers.Dense(6, "tanh")]
    model = keras.Sequential([keras.Input((6,)), *hidden])
    real = tape_gain(lambda x: hidden[2](hidden[0](x)), INPUTS)
    model.compile("sgd", "mse")
    watch = critlab.keras.Watch(INPUTS, INPUTS, probes=100)
    before = hidden[0].get_weights()
    model.fit(INPUTS, INPUTS, verbose=0, callbacks=[watch])
    np.testing.assert_equal(hidden[0].get_weights(), before)
    start, finding = watch.session.snapshots[0], watch.session.verdict.findings[0]
    assert start.gain[-1] == pytest.approx(real, rel=0.1)
    assert (finding.code, finding.severity) == ("cut_gradient", "fault")
    assert start.measures["gradient"][0] == 0 < start.measures["gradient"][1]


def test_a_mean_that_a_variance_holds_constant_is_no_cut():
    def standardised(h):
        mean, variance = tf.nn.moments(h, [1], keepdims=True)
        return (h - mean) * tf.math.rsqrt(variance + 0.01)

    model = residual("layer", standardised)
    reading = critlab.probe(model, INPUTS, probes=100)
    assert reading.session.structure.cuts == []
    assert reading.gain[-1] == pytest.approx(tape_gain(model, INPUTS), rel=0.1)


@pytest.mark.parametrize(("training", "undropped"), [(True, 0.5), (False, 1)])
def test_only_dropout_that_is_on_and_has_no_skip_around_it_counts(training, undropped):
    inputs = keras.Input((6,))
    trunk = layers.Dropout(0.5)(layers.Dense(6, "relu")(inputs))
    joined = layers.Add()([trunk, layers.Dropout(0.9)(layers.Dense(6, "relu")(trunk))])
    model = keras.Model(inputs, layers.Dense(3)(joined))
    reading = critlab.probe(model, INPUTS, probes=2, training=training)
    assert reading.session.structure.undropped == undropped
