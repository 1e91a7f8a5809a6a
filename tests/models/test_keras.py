"""Keras models against dense Jacobians of their PyTorch twins, and the callback."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers

import critlab
from critlab.models import adapt
from critlab.models.interface import Choices
from tests.models.dense import assert_matches, dense_figures


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def gaussian(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def twin(layer):
    kernel, bias = map(torch.tensor, layer.get_weights())
    return lambda x: x @ kernel + bias


def names(model, inputs, **choices):
    return [layer.name for layer in adapt(model, inputs, Choices(**choices)).outline.layers]


def test_skips_batch_statistics_rescaling_and_a_softmax_head():
    stem, inner, outer = (layers.Dense(16, name=n) for n in ("stem", "res_in", "res_out"))
    head = layers.Dense(3, activation="softmax")
    pixels = keras.Input((9,))
    x = layers.ReLU()(layers.BatchNormalization()(stem(layers.Rescaling(0.01)(pixels))))
    x = x + outer(keras.ops.tanh(inner(x)))
    inputs = gaussian(16, 9)
    reading = critlab.probe(keras.Model(pixels, head(x)), 100 * inputs, probes=300)
    blocks = [
        lambda x: torch.batch_norm(twin(stem)(x), *[None] * 4, True, 0, 1e-3, False).relu(),
        lambda x: x + twin(outer)(twin(inner)(x).tanh()),
    ]
    assert [layer.name for layer in reading.layers] == ["stem", "res"]
    assert reading.session.normalised
    assert_matches(reading, dense_figures(blocks, twin(head), torch.tensor(inputs)))


class Encoder(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.attention, self.dense = layers.MultiHeadAttention(2, 4), layers.Dense(8, "gelu")
        self.norm, self.drop = layers.LayerNormalization(), layers.Dropout(0.1)

    def call(self, x, training=False):
        x = self.norm(x + self.attention(x, x))
        return x + self.drop(self.dense(x), training=training)


class Classifier(keras.Model):
    def __init__(self):
        super().__init__()
        self.embed, self.head = layers.Embedding(11, 8), layers.Dense(3, name="head")
        self.encoders = [Encoder(name="first"), Encoder(name="second")]

    def call(self, inputs):
        x = self.embed(inputs["tokens"]) * 20
        for encoder in self.encoders:
            x = encoder(x)
        return self.head(tf.reduce_mean(x, 1))


@pytest.mark.filterwarnings("ignore:.*build")
def test_a_subclassed_transformer_on_a_dict_of_tokens():
    model, inputs = Classifier(), {"tokens": np.random.default_rng(0).integers(11, size=(8, 4))}
    with pytest.raises(critlab.InputError, match="no weights yet"):
        critlab.probe(model, inputs)
    model(inputs)
    reading = critlab.probe(model, inputs, training=False)
    assert [layer.name.partition(".")[0] for layer in reading.layers] == ["first"] * 2 + [
        "second"
    ] * 2
    assert [logit is not None for logit in reading.attention_logit] == [True, False] * 2
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(embedded := model.embed(inputs["tokens"]) * 20)
        hidden = model.encoders[1](model.encoders[0](embedded))
    jacobians = tape.batch_jacobian(hidden, embedded, experimental_use_pfor=False).numpy()
    assert reading.gain[3] == pytest.approx((jacobians**2).sum() / (8 * 32), rel=0.05)
    assert names(model, inputs, layers=["sec*"]) == ["second"]


def test_resizing_and_recurrence_have_their_true_gain():
    hidden = [layers.Conv2D(2, 1), layers.UpSampling2D(interpolation="bilinear")]
    hidden += [layers.Reshape((4, 8)), layers.SimpleRNN(8)]
    model, inputs = (
        keras.Sequential([keras.Input((2, 2, 3)), *hidden]),
        tf.constant(gaussian(4, 2, 2, 3)),
    )
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        states = model(inputs)
    jacobians = tape.batch_jacobian(states, inputs, experimental_use_pfor=False).numpy()
    gain = critlab.probe(model, inputs, probes=200).gain[-1]
    assert gain == pytest.approx((jacobians**2).sum() / (4 * 12), rel=0.1)


@pytest.mark.parametrize("policy", ["mixed_float16", "float16"])
def test_half_precision_is_measured_in_float32_and_left_as_it_was(policy):
    model = keras.Sequential([keras.Input((8,)), *(layers.Dense(8, dtype=policy) for _ in "ab")])
    for layer in model.layers:
        layer.kernel.assign(1e3 * np.eye(8))
    assert critlab.probe(model, gaussian(4, 8), probes=2).gain == pytest.approx([1e6, 1e12])
    assert model(gaussian(4, 8)).dtype == "float16"


def test_another_backend_gets_a_clear_word(monkeypatch):
    model = keras.Sequential([layers.Dense(2)])
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(critlab.InputError, match="KERAS_BACKEND=tensorflow"):
        critlab.probe(model, gaussian(4, 8))


def fit(callbacks, declared=True):
    keras.utils.set_random_seed(0)
    hidden = [layers.Dense(8), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.5)]
    model = keras.Sequential([*[keras.Input((6,))] * declared, *hidden, layers.Dense(2)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("sgd", loss, metrics=["accuracy"])
    x, y = gaussian(24, 6), np.arange(24) % 2
    history = model.fit(x, y, 8, 2, verbose=0, validation_data=(x, y), callbacks=callbacks).history
    return [variable.numpy() for variable in model.variables], history


def test_fit_ends_the_same_whether_watched_at_every_step_or_never():
    watch = critlab.keras.Watch(gaussian(8, 6), every=1, probes=2)
    (watched, history), (plain, _) = fit([watch]), fit([])
    np.testing.assert_equal(watched, plain)
    session = critlab.load(watch.path)
    assert (session.status, session.total_steps) == ("finished", 6)
    assert [snapshot.step for snapshot in session.snapshots] == list(range(7))
    assert any("Batch statistics" in note for note in session.notes)
    last = session.snapshots[-1]
    assert (last.epoch, last.accuracy) == (2, pytest.approx(history["val_accuracy"][-1]))
    losses = [snapshot.train_loss for snapshot in session.snapshots[4:]]
    assert np.mean(losses) == pytest.approx(history["loss"][-1], rel=1e-4)
    assert last.chi != session.snapshots[0].chi


@pytest.mark.filterwarnings("error:critlab")
def test_a_model_that_fit_builds_is_watched_from_its_first_step_and_may_be_fitted_again(tmp_path):
    watch = critlab.keras.Watch(gaussian(8, 6), probes=2, out=tmp_path / "run.json")
    fit([watch], declared=False)
    assert [snapshot.step for snapshot in watch.session.snapshots] == [1, 6]
    watch.model.fit(gaussian(8, 6), np.zeros(8), verbose=0, callbacks=[watch])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run-2.json", "run.json"]
