"""Keras models against dense Jacobians of their PyTorch twins, and the callback."""

import importlib

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers

import critlab
from critlab.models import adapt
from critlab.models.interface import Choices
from critlab.models.loading import measure_on_data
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


def tape_gain(function, inputs):
    """Of each sample's output with respect to its own input."""
    inputs = tf.constant(inputs)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        outputs = tf.reshape(function(inputs), (len(inputs), -1))
    rows = tape.jacobian(outputs, inputs, experimental_use_pfor=False).numpy()
    return np.mean([(rows[i, :, i] ** 2).sum() for i in range(len(inputs))]) / np.size(inputs[0])


class Compiled(layers.Layer):
    """With state of every kind, and a branch that needs AutoGraph."""

    def __init__(self, noise=0.0):
        super().__init__()
        self.dense, self.norm = layers.Dense(6), layers.BatchNormalization(momentum=0.5)
        self.drop, self.noise = layers.Dropout(noise), noise
        self.generator = tf.random.Generator.from_seed(1)

    def build(self, shape):
        for layer in (self.dense, self.norm):
            layer.build(shape)

    @tf.function
    def call(self, x, training=False):
        x = self.drop(self.norm(self.dense(x), training=training), training=training)
        x += self.noise * (self.generator.normal(tf.shape(x)) + tf.random.normal(tf.shape(x)))
        if tf.size(x) > 0:
            x = 2 * x
        return tf.tanh(x)


def test_probing_does_not_change_the_training_of_layers_that_are_tf_functions():
    x, y = 3 + 2 * gaussian(16, 6), np.arange(16) % 2

    def trained(watched):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((6,)), Compiled(0.25), layers.Dense(2)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        watch = critlab.keras.Watch(x[:8], list(y[:8]), every=1, probes=2)
        model.fit(x, y, 8, 2, verbose=0, callbacks=[watch] if watched else [])
        assert not watched or all(s.measures["gradient"][0] for s in watch.session.snapshots)
        return [variable.numpy() for variable in model.variables]

    np.testing.assert_equal(trained(True), trained(False))


def test_layers_that_are_tf_functions_have_their_true_gain():
    model, x = keras.Sequential([keras.Input((6,)), Compiled(), Compiled()]), gaussian(8, 6)
    gain = tape_gain(lambda x: model(x, training=True), x)  # which leaves traces that update
    before = model.get_weights()
    reading = critlab.probe(model, x, probes=300)
    assert (len(reading.layers), reading.gain[-1]) == (2, pytest.approx(gain, rel=0.1))
    np.testing.assert_equal(model.get_weights(), before)


def test_recurrent_layers_do_not_take_cudnn(monkeypatch):
    hidden = [layers.Bidirectional(layers.GRU(2, return_sequences=True)), layers.LSTM(2)]
    model, x = keras.Sequential([keras.Input((2, 2)), *hidden]), gaussian(2, 2, 2)
    gain = tape_gain(model, x)
    backend = importlib.import_module("keras.src.backend.tensorflow.rnn")
    monkeypatch.setattr(backend, "_is_gpu_available", lambda: True)
    for kernel in ("_cudnn_gru", "_cudnn_lstm"):
        monkeypatch.setattr(backend, kernel, lambda *_, **__: pytest.fail("cuDNN was taken"))
    adapter = adapt(model, x, Choices())
    with adapter.held():
        columns = adapter.forward(range(2)).jvp(tf.tile(tf.eye(4)[:, None], (1, 2, 1)))
    assert np.sum(columns**2) / x.size == pytest.approx(gain, rel=1e-3)
    assert hidden[1].use_cudnn == hidden[0].forward_layer.use_cudnn == "auto"


def test_channels_first_reads_as_its_twin_with_channels_last():
    def read(order, images):
        keras.utils.set_random_seed(0)
        hidden = [layers.Conv2D(4, 3, activation="relu", data_format=order) for _ in "ab"]
        pool = layers.GlobalAveragePooling2D(order)
        model = keras.Sequential([keras.Input(images.shape[1:]), *hidden, pool, layers.Dense(3)])
        hidden[0].bias.assign([-99, 0, 0, 0])
        return critlab.probe(model, images, probes=100)

    images = gaussian(16, 7, 9, 3)
    last, first = read("channels_last", images), read("channels_first", np.moveaxis(images, -1, 1))
    assert first.dead == last.dead and first.dead[0] == 0.25
    assert first.gain == pytest.approx(last.gain, rel=0.05)
    assert first.singular_values == pytest.approx(last.singular_values, rel=1e-3)
    pictures = [reading.maps[0].sensitivity for reading in (first, last)]
    assert pictures[0].shape == pictures[1].shape == (3, 7, 9)
    np.testing.assert_allclose(*(np.frombuffer(p.data, np.int8) for p in pictures), atol=1)


@pytest.mark.parametrize("declared", [(3, 3, 3), (3, None, None)])
def test_a_model_with_channels_first_gets_its_data_so(tmp_path, declared):
    images = gaussian(20, 3, 3, 3) if declared[1] else gaussian(20, 6, 6, 3)
    labels = np.arange(20) % 2
    np.savez(tmp_path / "d.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    convolution = layers.Conv2D(2, 2, activation="tanh", data_format="channels_first")
    model = keras.Sequential([keras.Input(declared), convolution])
    options = {"data": str(tmp_path / "d.npz"), "standardize": False}
    snapshot, _ = measure_on_data(model, options, Choices(probes=2), print)
    expected = np.mean(model(np.moveaxis(images, -1, 1)) ** 2)
    assert snapshot.q[0] == pytest.approx(expected, rel=1e-4)


def regressor():
    hidden = [layers.Dense(8, "tanh", kernel_regularizer="l2"), layers.Dense(8, "tanh")]
    model = keras.Sequential([keras.Input((6,)), *hidden, layers.Dense(2)])
    model.compile("sgd", "mse")
    return model


@pytest.mark.filterwarnings("error:critlab")
def test_the_gradient_is_that_of_the_compiled_loss(monkeypatch):
    monkeypatch.setattr("critlab.models.keras.loss._HELD_VALUES", 1)  # in batches of 16 and 4
    model, x, y = regressor(), gaussian(20, 6), [gaussian(20, 2), gaussian(20, 8)]
    model = keras.Model(model.inputs[0], [model.outputs[0], model.layers[1].output])
    model.compile("sgd", ["mse", "mae"], loss_weights=[1.0, 3.0])

    def by_tape():
        kernels = [layer.kernel for layer in model.layers[1:3]]
        with tf.GradientTape() as tape:
            first, second = (found - wanted for found, wanted in zip(model(x), y, strict=True))
            loss = tf.reduce_mean(first**2) + 3 * tf.reduce_mean(abs(second))
            loss += 0.01 * tf.reduce_sum(kernels[0] ** 2)
        return pytest.approx(list(map(np.linalg.norm, tape.gradient(loss, kernels))), rel=1e-4)

    watch, at_start = critlab.keras.Watch(x, targets=y, probes=2), by_tape()
    model.fit(x, y, 5, verbose=0, callbacks=[watch])
    start, end = critlab.load(watch.path).snapshots
    assert (start.measures["gradient"], end.measures["gradient"]) == (at_start, by_tape())
    with pytest.raises(critlab.InputError, match="a row for each of the 20 inputs"):
        model.fit(x, y, verbose=0, callbacks=[critlab.keras.Watch(x, y[0][:5])])


@pytest.mark.parametrize("how", ["resumed", "stopped early", "generator", "fused steps"])
def test_steps_are_counted_and_the_last_update_is_recorded(how):
    model, x, y, kernels = regressor(), gaussian(12, 6), gaussian(12, 2), []
    watch = critlab.keras.Watch(x, probes=2)
    keep = lambda *_, **__: kernels.append(model.layers[0].kernel.numpy())  # noqa: E731
    options = {"x": x, "y": y, "batch_size": 4, "epochs": 3, "verbose": 0}
    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=keep), watch]
    steps, span = [0, 9], 1
    if how == "resumed":
        options["initial_epoch"], steps = 2, [6, 9]
    elif how == "stopped early":
        stopping = keras.callbacks.EarlyStopping("loss", 99, mode="min", restore_best_weights=True)
        callbacks, steps = [stopping, *callbacks], [0, 6]
    elif how == "generator":
        batches = tf.data.Dataset.from_tensor_slices((x, y)).batch(4).filter(lambda *_: True)
        options, steps = {"x": batches, "shuffle": False, "verbose": 0}, [0, 3]
    else:
        model.compile("sgd", "mse", steps_per_execution=3)
        span = 3
    model.fit(**options, callbacks=callbacks)
    session = critlab.load(watch.path)
    assert [snapshot.step for snapshot in session.snapshots] == steps
    assert how != "resumed" or [s.epoch for s in session.snapshots] == [2, 3]
    update = np.linalg.norm(kernels[-1] - kernels[-2]) / np.linalg.norm(kernels[-2]) / span
    assert session.snapshots[-1].measures["update"][0] == pytest.approx(update, rel=1e-3)
