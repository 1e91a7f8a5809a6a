"""What `critlab.keras.Watch` does for the trainer: its logs, its rate, resuming and faults."""

import functools

import keras
import numpy as np
import pandas as pd
import pytest

import critlab
from tests.trainers.checks import in_tensorboard, trace_of, traced

pytestmark = pytest.mark.filterwarnings("error:critlab")
X, Y = np.random.default_rng(0).normal(size=(2, 12, 4)).astype("float32")
Watch = functools.partial(critlab.keras.Watch, X, probes=2)


def regressor():
    keras.utils.set_random_seed(0)
    layers = [keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(4)]
    model = keras.Sequential(layers)
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.9)
    model.compile(keras.optimizers.SGD(schedule, momentum=0.5), "mse")
    return model


def test_loggers_get_the_figures_in_any_order_and_the_progress_bar_does_not(tmp_path, capsys):
    model, watch, table = regressor(), Watch(), tmp_path / "log.csv"
    loggers = (
        keras.callbacks.CSVLogger(table),
        keras.callbacks.TensorBoard(tmp_path, write_graph=False),
    )
    history = model.fit(X, Y, 4, 2, callbacks=[*loggers, watch]).history
    assert "loss" in (said := capsys.readouterr().out) and "critlab" not in said
    session = critlab.load(watch.path)
    for logs in (pd.read_csv(table), pd.DataFrame(history)):
        assert logs["critlab/net_gain"][1] == pytest.approx(session.verdict.net_gain)
    gains = in_tensorboard(tmp_path / "train", "epoch_critlab/net_gain")
    assert gains == trace_of(history["critlab/net_gain"], first=0)
    assert traced(session, "lr") == trace_of(0.1 * 0.9**step for step in range(6))
    assert (session.config["optimizer"], session.config["momentum"]) == ("SGD", 0.5)


def test_a_later_epoch_continues_the_session_and_a_fault_ends_it(tmp_path):
    model, out = regressor(), tmp_path / "run.json"
    fit = functools.partial(model.fit, batch_size=4, verbose=0, shuffle=False)
    fit(X, Y, epochs=3, callbacks=[Watch(out=out)])
    fit(X, Y, epochs=4, initial_epoch=2, callbacks=[Watch(out=out)])
    session = critlab.load(out)
    assert [each.step for each in session.snapshots] == [0, 12]
    assert list(traced(session, "loss")) == list(range(1, 13))

    broken, weights = np.where(np.arange(12)[:, None] == 5, np.nan, X), model.get_weights()
    fit(broken, Y, epochs=3, callbacks=[watch := Watch(on_fault="stop")])
    assert max(traced(critlab.load(watch.path), "lr")) == 2
    model.set_weights(weights)
    with pytest.raises(critlab.TrainingFault):
        fit(broken, Y, epochs=3, callbacks=[watch := Watch(on_fault="raise")])
    assert critlab.load(watch.path).status == "failed"
