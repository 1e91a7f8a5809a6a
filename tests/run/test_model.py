"""--model: a user's PyTorch model on the bench, against their own plain loop."""

import json
import math
import random
import runpy
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import critlab
from critlab.cli.main import main
from critlab.config import command_line, given_config, keywords, make_config
from critlab.data import load_dataset
from critlab.runs.checkpoint import read_checkpoint
from tests.run.small import outcome, resume

NETS = """
import pathlib, random
import numpy as np
from torch import nn

pathlib.Path(__file__).with_name("imported").touch()
print("a line of the user's")


class Shaky(nn.Module):
    def forward(self, x):
        return x * (1 + 0.1 * random.random() + 0.1 * np.random.randn()) if self.training else x


def build(input_shape, num_classes, width=8, noisy=False):
    extras = [nn.BatchNorm1d(width), nn.Dropout(0.2), Shaky()] if noisy else []
    first = nn.Linear(int(np.prod(input_shape)), width)
    return nn.Sequential(nn.Flatten(), first, *extras, nn.ReLU(), nn.Linear(width, num_classes))


def fixed(inputs, outputs=10):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def tiny_weights():
    parts = [each for n in (49, *[16] * 8) for each in (nn.Linear(n, 16), nn.Tanh())]
    model = nn.Sequential(nn.Flatten(), *parts)
    for weight in model.parameters():
        weight.data *= 0.1
    return model.append(nn.Linear(16, 10))


class Logarithm(nn.Linear):
    def forward(self, x):
        return (super().forward(x) + 1.5).log()


def with_a_log():
    parts = nn.Linear(49, 16), nn.Tanh(), Logarithm(16, 16), nn.Linear(16, 10)
    return nn.Sequential(nn.Flatten(), *parts)


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(1, 4, 3), nn.Linear(100, 10)

    def forward(self, x):
        return self.head(self.conv(x).relu().view(len(x), -1))


def broken():
    return 1 / 0


def no_module():
    return [1]
"""
SMALL = {"grid": 7, "n_train": 161, "n_test": 40, "batch_size": 16, "probes": 2, "epochs": 2}


@pytest.fixture
def nets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "nets.py").write_text(NETS)
    return tmp_path / "nets.py"


def run(model="nets.py:build", **options):
    return critlab.run(model=model, progress=False, **{"out": "run.json"} | SMALL | options)


def flags(**options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in (SMALL | options).items()]


@pytest.mark.parametrize("optimizer", ["adam", "momentum"])
def test_it_trains_as_a_plain_loop_does(nets, optimizer):
    options = {"weight_decay": 0.3, "warmup": 5, "schedule": "cosine", "lr": 0.02, "n_train": 160}
    session = run(optimizer=optimizer, **options)
    data = load_dataset(make_config(SMALL, options), print)
    torch.manual_seed(0)
    model = runpy.run_path(nets)["build"]((1, 7, 7), 10)
    x, y = torch.tensor(data.x_train).movedim(3, 1), torch.tensor(data.y_train).long()
    if optimizer == "adam":
        plain = torch.optim.Adam(model.parameters())
    else:
        plain = torch.optim.SGD(model.parameters(), momentum=0.9)
    batches = [np.random.default_rng([0, e]).permutation(160).reshape(10, 16) for e in (0, 1)]
    for step, rows in enumerate(np.concatenate(batches)):
        factor = (step + 1) / 5 if step < 5 else (1 + math.cos(math.pi * (step - 5) / 15)) / 2
        plain.param_groups[0]["lr"] = 0.02 * factor
        plain.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        for layer in (model[1], model[3]):
            layer.weight.data *= 1 - 0.3 * 0.02 * factor
        plain.step()
    assert main(["export", "run.json", "--to", "weights.npz"]) == 0
    for name, weight in model.state_dict().items():
        assert np.load("weights.npz")[name] == pytest.approx(weight.numpy(), abs=2e-5)
    logits, last = model(torch.tensor(data.x_test).movedim(3, 1)), session.snapshots[-1]
    assert last.accuracy == pytest.approx((logits.argmax(1).numpy() == data.y_test).mean())
    assert (session.origin, [each.step for each in session.snapshots]) == ("model", [0, 10, 20])
    assert min(last.update) > 0 and min(last.gradient) > 0
    again = run(weights="weights.npz", epochs=0, n_train=160, out="again.json")
    assert again.snapshots[0].loss == pytest.approx(last.loss)


def test_resume_and_measuring_change_no_bit_and_the_callers_streams_are_left_alone(nets):
    def streams():
        return random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()

    before, noisy = streams(), {"set": {"noisy": True}}
    run(epochs=4, out="whole.json", **noisy)
    assert streams() == before
    run(epochs=2, **noisy)
    resume(nets.with_name("run.json"), epochs=4)
    run(epochs=4, probe_every=15, out="measured.json", **noisy)
    whole, resumed, measured = (
        outcome(nets.with_name(f"{name}.json")) for name in ("whole", "run", "measured")
    )
    assert whole[4] == resumed[4] == measured[4]
    assert [each.chi for each in whole[3]] == [each.chi for each in resumed[3]]


def test_a_session_is_opened_without_its_code_and_run_again_only_after_naming_it(nets, capsys):
    assert main(["--json", "--model=nets.py", "--set=width=6", "--out=run.json", *flags()]) == 0
    config = json.loads(capsys.readouterr().out)["config"]
    assert (config["model"], config["builder"], config["set"]) == ("nets.py", "build", "width=6")
    (marker := nets.with_name("imported")).unlink()
    critlab.load("run.json")
    for words in (["replay", "--batch"], ["export", "--to=a.csv"], ["export", "--to=a.npz"]):
        assert main([*words, "run.json"]) == 0
    assert main(["list"]) == 0 and not marker.exists()
    for words in (["--config=run.json", "--set=noisy=true"], ["resume", "run.json", "--epochs=3"]):
        capsys.readouterr()
        assert main([*words, "--batch"]) == 0
        said = capsys.readouterr().err
        assert said.index(f"runs the code in {nets}: build(") < said.index("a line of the user's")
        assert "width=6)" in said
    nets.write_text(NETS.replace("ReLU", "GELU"))
    assert main(["resume", "run.json", "--epochs=4", "--batch"]) == 2
    assert "not what this run began with" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "options", "says"),
    [
        ("nests.py:build", {}, "There is no Python file"),
        ("nets.py:biuld", {}, "Did you mean build"),
        ("no_such_module:build", {}, "Cannot import no_such_module"),
        ("nets.py:build", {"set": "widht=3"}, "Did you mean width"),
        ("nets.py:build", {"set": "width"}, "KEY=VALUE"),
        ("nets.py:build", {"set": {"width": torch.nn.ReLU}}, "stored with the run"),
        ("nets.py:build", {"depth": 3}, "--set depth=VALUE"),
        ("nets.py:fixed", {}, "--set inputs=VALUE"),
        ("nets.py:fixed", {"set": "inputs=784"}, "does not take inputs of 1 x 7 x 7"),
        ("nets.py:fixed", {"set": "inputs=49 outputs=3"}, r"must give \(2, 10\)"),
        ("nets.py:broken", {}, r"at line \d+ of nets.py \(ZeroDivisionError"),
        ("nets.py:no_module", {}, "not a list"),
        ("nets.py:build", {"device": "gpu"}, "finds no GPU"),
        (lambda: None, {}, "top level"),
        (torch.nn.Linear(2, 2), {}, "critlab.watch"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(nets, monkeypatch, model, options, says):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(critlab.InputError, match=says):
        run(model, **options)
    assert not list(nets.parent.glob("run.json*"))


def test_a_remedy_is_a_command_that_mends_the_run(nets):
    options = {"n_train": 2000, "batch_size": 32, "epochs": 3, "lr": 0.003}
    broken = run("nets.py:tiny_weights", **options)
    command = broken.verdict.findings[0].command
    assert command.startswith("critlab --model nets.py:tiny_weights --init critical")
    assert main([*command.split()[1:], "--batch", "--out=mended.json"]) == 0
    accuracies = [each.snapshots[-1].accuracy for each in (broken, critlab.load("mended.json"))]
    assert accuracies[0] < 0.25 and accuracies[1] > 0.35
    assert main(["check", "--model=nets.py:tiny_weights", "--out=c.json", *flags(**options)]) == 4
    checked = critlab.load("c.json")
    words, (tried,) = checked.verdict.findings[0].command.split(), checked.check.remedies
    assert words[words.index("--init") + 1] == "critical"
    assert float(words[words.index("--lr") + 1]) == tried.suggested_lr


def test_a_nan_from_a_formula_is_traced_to_its_layer(nets):
    session = run("nets.py:with_a_log", lr=0.03, epochs=20)
    finding = session.verdict.findings[0]
    assert (session.status, finding.code) == ("diverged", "not_finite")
    assert 1 < finding.step <= session.diverged_at and "Logarithm" in finding.layer


def test_a_class_that_views_its_images_trains(nets):
    assert run("nets.py:Viewing").status == "finished"


def test_regression_on_a_table(nets):
    x = np.random.default_rng(0).standard_normal((400, 3))
    np.savez("table.npz", x=x, y=100 + 5 * x[:, 0] - x[:, 1])
    options = {"data": "table.npz", "loss": "squared", "lr": 0.02, "epochs": 8, "probes": 2}
    session = critlab.run(model="nets.py", batch_size=32, progress=False, **options)
    last = session.snapshots[-1]
    assert (last.accuracy, session.verdict.health) == (None, "healthy")
    assert last.loss < 0.05 * session.constant_loss


@pytest.mark.parametrize("example", ["resnet", "transformer"])
def test_the_examples_learn(nets, example):
    from critlab.examples import resnet, transformer

    build = {"resnet": resnet, "transformer": transformer}[example].build
    session = run(build, set={"depth": 1}, n_train=1500, n_test=200, epochs=1, lr=0.01)
    assert session.config["model"] == f"critlab.examples.{example}"
    assert session.verdict.health == "healthy" and session.snapshots[-1].accuracy > 0.45
    assert read_checkpoint(nets.with_name("run.json")).step == 94


@pytest.mark.parametrize(
    "value", [3, 2e-5, True, None, "he", "3", "true", "a b", "it's", "", [1, 2], (3,), "/a/b", "é"]
)
def test_a_keyword_keeps_its_value_and_type_through_a_command(nets, value):
    import shlex

    config = given_config({"model": "nets.py:build", "set": {"key": value, "other": 1}})
    words = shlex.split(command_line(config))
    again = keywords.parse(words[words.index("--set") + 1 :: 2])
    assert again == keywords.parse(config.set) == {"key": value, "other": 1}
    assert type(again["key"]) is type(value)
