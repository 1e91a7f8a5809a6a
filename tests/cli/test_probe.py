import json
import sys

import numpy as np
import pytest

import critlab
from critlab.cli.main import main

MODELS = """
import numpy as np

def with_inputs():
    print("building")
    return [np.tanh, lambda h: 2 * h], np.zeros((4, 3))

def flat():
    return [lambda h: h @ np.ones((196, 2))]

def convolutional():
    from torch import nn
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.ReLU(), nn.Conv2d(2, 2, 1), nn.ReLU())

def broken():
    raise KeyError("depth")
"""


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(MODELS)
    images = np.random.default_rng(0).random((20, 6, 5, 3))
    np.savez(tmp_path / "colour.npz", x_train=images, y_train=np.arange(20) % 2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_models", None)


def probed(capsys, *words):
    assert main(["probe", *words, "--probes", "4", "--probe-inputs", "4", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("name", ["my_models:with_inputs", "my_models.py:with_inputs"])
def test_a_function_may_bring_its_inputs_and_print(capsys, name):
    session = probed(capsys, name, "--out", "saved.json")
    assert session["snapshots"][0]["chi"] == pytest.approx([1, 4])
    assert critlab.load("saved.json").status == session["status"] == "finished"


def test_data_is_laid_out_as_the_model_takes_it(capsys):
    assert probed(capsys, "my_models:flat")["n_input"] == 196
    session = probed(capsys, "my_models:convolutional", "--data", "colour.npz", "--layers", "0,2")
    assert [list(layer.values()) for layer in session["layers"]] == [["0", 90, 24], ["2", 24, 24]]


def test_the_table_and_the_verdict_are_printed(capsys):
    assert main(["probe", "my_models:with_inputs"]) == 0
    verdict = capsys.readouterr().out.splitlines()[0]
    assert verdict.startswith("Verdict: ") and "net gain 4.00, critical phase" in verdict


def refusal(capsys, *words):
    assert main(["probe", *words, "--out", "saved.json"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["model.h5"], "MODEL is a .keras file"),
        (["missing.keras"], "no file missing.keras"),
        (["nowhere:model"], "No module named 'nowhere'"),
        (["my_models:broken"], "KeyError: 'depth'"),
        (["my_models:flat", "--data", "colour.npz"], "tried as 6 x 5 x 3, 90"),
        (["my_models:flat", "--layers", "conv"], "There are: layer1"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_file(capsys, tmp_path, words, says):
    assert says in refusal(capsys, *words)
    assert not list(tmp_path.glob("saved*"))


def test_a_keras_file_is_measured_at_its_own_shape_and_its_code_is_never_run(capsys, tmp_path):
    import keras

    keras.Sequential([keras.Input((7, 7)), keras.layers.Dense(2)]).save("plain.keras")
    assert probed(capsys, "plain.keras")["n_input"] == 49
    assert "it takes 7 x 7" in refusal(capsys, "plain.keras", "--data", "colour.npz")
    keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x)]).save("code.keras")
    assert "holds Python code" in refusal(capsys, "code.keras")
    (tmp_path / "cut.keras").write_bytes((tmp_path / "plain.keras").read_bytes()[:500])
    assert "cut off" in refusal(capsys, "cut.keras")


def test_a_keras_whose_safe_mode_is_not_safe_is_given_no_file(capsys, monkeypatch):
    import keras

    keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save("plain.keras")
    monkeypatch.setattr(keras, "__version__", "3.9.2")
    monkeypatch.setattr(keras.saving, "load_model", pytest.fail)
    assert "pip install --upgrade keras" in refusal(capsys, "plain.keras")


@pytest.mark.parametrize("file", ["my-models.py", "json.py"])
def test_a_file_may_have_any_name(capsys, tmp_path, file):
    (tmp_path / file).write_text(MODELS)
    assert probed(capsys, f"{file}:with_inputs")["n_input"] == 3


def test_a_script_that_exits_when_imported_is_no_success(capsys, tmp_path):
    (tmp_path / "script.py").write_text("raise SystemExit")
    assert main(["probe", "script.py:build"]) == 2
    assert "__main__" in capsys.readouterr().err


def test_a_keras_model_that_rescales_gets_the_data_as_it_is_stored(capsys):
    import keras

    pixels = np.random.default_rng(0).integers(256, size=(20, 6, 6), dtype=np.uint8)
    np.savez("pixels.npz", x_train=pixels, y_train=np.arange(20) % 2)
    layers = [
        keras.layers.Rescaling(1 / 255),
        keras.layers.Flatten(),
        keras.layers.Dense(4, "relu"),
    ]
    keras.Sequential([keras.Input((6, 6, 1)), *layers]).save("net.keras")
    session = probed(capsys, "net.keras", "--data", "pixels.npz")
    assert session["snapshots"][0]["q_input"] == pytest.approx(1 / 3, rel=0.2)
