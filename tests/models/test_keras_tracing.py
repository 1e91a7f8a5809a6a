"""What the shared tracing finds in Keras models: wrong derivatives, graphs and gates."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import critlab

X = np.random.default_rng(0).normal(size=(16, 12)).astype("float32")


class Residual(layers.Layer):
    def __init__(self, through, name):
        super().__init__(name=name)
        self.through, self.dense = through, layers.Dense(12, "tanh", name="dense")

    def build(self, shape):
        self.dense.build(shape)

    def call(self, x):
        return x + 3 * self.through(self.dense(x))


def residual(through):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((12,)), Residual(through, "a"), Residual(through, "b")])


def dense_gain(function, x):
    x = tf.constant(x)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        values = tf.unstack(tf.reshape(function(x), [-1]))
    return sum(np.square(tape.gradient(each, x)).sum() for each in values) / np.size(x)


def test_a_wrong_custom_gradient_is_located():
    reversed_ = tf.custom_gradient(lambda h: (tf.identity(h), lambda gradient: -gradient))
    findings = critlab.probe(residual(reversed_), X, probes=2).verdict.findings
    assert ("wrong_derivative", "a") in [(each.code, each.layer) for each in findings]


def test_a_graph_with_an_edge_list_is_one_sample():
    class Convolution(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(12)

        def call(self, inputs):
            x, edges = inputs
            sent = tf.gather(self.dense(x), edges[0])
            return tf.tanh(tf.math.unsorted_segment_sum(sent, edges[1], tf.shape(x)[0]))

    model, edges = Convolution(), np.random.default_rng(0).integers(8, size=(2, 20))
    model((X[:8], edges))
    reading = critlab.probe(model, (X[:8], edges), probes=200)
    assert reading.layers[0].n_in == 96
    expected = dense_gain(lambda x: model((x, tf.constant(edges))), X[:8])
    assert reading.gain == pytest.approx([expected], rel=0.08)


def test_an_inverted_residual_with_its_gate_is_one_block():
    image = keras.Input((4, 4, 3))
    x = layers.Conv2D(4, 1, activation="silu", name="stem")(image)
    x = layers.Conv2D(8, 1, activation="silu", name="block1_expand")(x)
    x = layers.DepthwiseConv2D(3, padding="same", activation="silu", name="block1_depthwise")(x)
    gate = layers.GlobalAveragePooling2D(keepdims=True)(x)
    gate = layers.Conv2D(2, 1, activation="silu", name="block1_se_reduce")(gate)
    gate = layers.Conv2D(8, 1, activation="sigmoid", name="block1_se_expand")(gate)
    x = layers.Conv2D(6, 1, name="block1_project")(layers.Multiply()([x, gate]))
    model = keras.Model(image, layers.Dense(3)(layers.GlobalAveragePooling2D()(x)))
    reading = critlab.probe(model, X.reshape(4, 4, 4, 3), probes=2)
    assert [layer.name for layer in reading.layers] == ["stem", "block1"]
