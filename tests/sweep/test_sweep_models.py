"""Sweeps over the keywords of a user's function."""

import json
import linecache
import runpy
import sys
import types
from contextlib import closing

import numpy as np
import pytest
import torch

import critlab
from critlab.api.definitions import write_definitions
from critlab.cli.main import main
from critlab.config import keywords
from critlab.errors import InputError
from critlab.sweeps import pool
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.plan import folder_for, plan_sweep, run_config
from tests.run.small import outcome

NETS = """
import pathlib
from torch import nn

pathlib.Path(__file__).with_name("imported").touch()


def build(depth=1, scheme="he", init=None, alpha=0, widths=()):
    if scheme == "broken":
        raise ValueError("no such scheme")
    hidden = [m for _ in range(depth) for m in (nn.Linear(16, 16), nn.Dropout(0.1), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(16, 10))


def open_ended(**options):
    return build()
"""
TINY = {"data": "noise", "grid": 4, "n_train": 32, "n_test": 8, "batch_size": 16, "epochs": 1}
TINY |= {"probes": 2, "probe_inputs": 4, "device": "cpu"}


@pytest.fixture
def nets(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nets.py").write_text(NETS)
    return tmp_path / "nets.py"


def planned(swept, model="nets.py:build", **options):
    sweep = plan_sweep(swept, [TINY | options | ({"model": model} if model else {})])
    return sweep, [run_config(sweep, point, 0) for point in sweep.points()]


@pytest.mark.parametrize(
    ("swept", "values"),
    [
        (["depth=8,2:6:3"], [2, 4, 6, 8]),
        (["alpha=0:1:3"], [0.0, 0.5, 1.0]),
        (["scheme=He,he,none,'1',1,a:b"], ["He", "he", None, "1", 1, "a:b"]),
        (["widths=[64,32],(8,),[]"], [[64, 32], (8,), []]),
        ({"scheme": ["a,b", "1e-3", "true", "$(x) 'y"]}, ["a,b", "1e-3", "true", "$(x) 'y"]),
        ({"depth": np.arange(2)}, [0, 1]),
    ],
)
def test_values_reach_the_function_as_they_were_given(nets, swept, values):
    sweep, configs = planned(swept, set={"init": "x"})
    name = sweep.axes[0].name
    assert repr([keywords.parse(config.set)[name] for config in configs]) == repr(values)
    assert all(keywords.parse(config.set)["init"] == "x" for config in configs)
    assert len({run.file for run in sweep.runs()}) == len(values)
    assert sweep.scale_axis is None


def test_whose_key_it_is(nets):
    sweep, _ = planned(["init=a,b", "lr=0.1,0.2"])
    assert [axis.keyword for axis in sweep.axes] == [True, False]
    assert sweep.notes == ["init goes to your function, and not to --init."]
    sweep, _ = planned(["init=critical,gaussian", "width=1,2", "heads=1"], "nets.py:open_ended")
    assert [axis.keyword for axis in sweep.axes] == [False, True, True]
    _, configs = planned(["model=nets.py:build,nets.py:open_ended"], None)
    assert [(c.model, c.builder) for c in configs] == [
        (str(nets), "build"),
        (str(nets), "open_ended"),
    ]


@pytest.mark.parametrize(
    ("swept", "options", "cause"),
    [
        (["scheem=a,b"], {}, "Did you mean scheme"),
        (["batchsize=1,2"], {}, "Did you mean batch_size"),
        (["width=1,2"], {}, "no keyword 'width'"),
        (["depth=1,2"], {"set": {"depth": 3}}, "second time"),
        (["depth=1,2"], {"set": {"wide": 3}}, "no keyword 'wide'"),
        (["depth=1:2:x"], {}, "FIRST:LAST:COUNT"),
        ({"scheme": [torch.nn.ReLU]}, {}, "Pass a name"),
        (["model=nets.py:build,other.py:f"], {"model": None}, "share their file"),
    ],
)
def test_bad_keys_are_refused_before_any_run(nets, swept, options, cause):
    with pytest.raises(InputError, match=cause):
        planned(swept, **options)


def test_an_edited_file_is_another_sweep(nets):
    before = folder_for(planned(["depth=1,2"])[0], None)
    assert folder_for(planned({"depth": [2, 1]})[0], None) == before
    nets.write_text(NETS.replace("0.1", "0.2"))
    assert folder_for(planned(["depth=1,2"])[0], None) != before


def test_workers_with_pytorch_get_more_memory(monkeypatch):
    memory = types.SimpleNamespace(free=2_500_000_000)
    monkeypatch.setattr(pool.machine, "shared_memory", lambda: memory)
    for in_torch, activity in [(False, ""), (True, "Memory has room for 2 runs at a time")]:
        with closing(pool.LocalPool("cpu", 4, 4, in_torch)) as local:
            assert local.activity == activity


def test_a_sweeps_runs_are_those_of_single_commands_and_reading_runs_no_code(nets, capsys):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]
    words = ["depth=1,2", "scheme=he,broken", "--model=nets.py:build", "--workers=1", *flags]
    assert main(["sweep", *words, "--out=grid", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["summary"]["counts"] == {"finished": 2, "failed": 2}
    *_, last, broken = SweepFeed("grid").outcomes
    assert "no such scheme" in broken.message
    critlab.run(model="nets.py:build", set={"depth": 2, "scheme": "he"}, out="one.json", **TINY)
    assert outcome(last.path)[3:] == outcome(nets.with_name("one.json"))[3:]

    nets.with_name("imported").unlink()
    assert (
        main(["export", "grid", "--to=grid.json"]) == main(["replay", "grid.json", "--batch"]) == 0
    )
    assert critlab.load("grid.json").runs[2].config["set"] == "depth=2 scheme=he"
    assert str(nets.parent) not in nets.with_name("grid.json").read_text()
    (nets.parent / "grid" / "sweep.json").unlink()
    assert critlab.load("grid").axes == {"depth": [1, 2]}
    assert not nets.with_name("imported").exists()


@pytest.fixture
def notebook(monkeypatch):
    """Runs cells as IPython does: in a `__main__` with no file, with their text in `linecache`."""
    module = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)

    def cell(text):
        name = f"<cell {hash(text)}>"
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), vars(module))
        return module

    return cell


CELL = """
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn import Linear as Dense

WIDTH, unused = 16, torch.zeros(3)

class Base(nn.Module):
    def other(self):
        return Block()

class Block(Base):
    def __init__(self, width=WIDTH):
        super().__init__()
        self.dense = Dense(width, width)

    def forward(self, x):
        return F.relu(self.dense(x))

@torch.no_grad()
def halve(weight):
    weight.mul_(0.5)

STARTS = {"he": nn.init.kaiming_normal_, "half": halve, "limits": (float("inf"),)}

def build(depth=1, start="he"):
    assert Base
    blocks = [Block() for _ in range(depth)]
    for block in blocks:
        STARTS[start](block.dense.weight)
    return nn.Sequential(nn.Flatten(), *blocks, Dense(WIDTH, 10))
"""


def test_a_notebooks_function_is_written_out_with_what_it_uses(notebook, tmp_path):
    build = notebook(CELL).build
    file = write_definitions([build], tmp_path)
    outputs = []
    for function in (build, runpy.run_path(file)["build"]):
        torch.manual_seed(0)
        outputs.append(function(2, "half")(torch.ones(1, 16)))
    assert torch.equal(*outputs)
    assert write_definitions([notebook(CELL + "\n# again").build], tmp_path) == file
    assert write_definitions([notebook(CELL.replace("16", "8")).build], tmp_path) != file


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("STARTS = torch.ones(2)", "`STARTS`, since it holds a Tensor"),
        ("WIDTH = 8", "older definition of `WIDTH`"),
        ("STARTS['own'] = lambda weight: weight", "`STARTS`, since it holds a lambda"),
        ("def halve(weight): pass\nSTARTS['new'] = halve", "older definition of `halve`"),
        ("import functools\nbuild = functools.partial(build, 2)", "top level"),
        ("build = build()", "use critlab.watch"),
    ],
)
def test_what_cannot_reach_a_worker_is_named(notebook, cell, cause):
    notebook(CELL)
    with pytest.raises(InputError, match=cause):
        critlab.sweep({"depth": [1]}, model=notebook(cell).build, **TINY)


def test_a_notebook_sweeps_its_function_with_its_own_imports(notebook, nets, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "own_layers.py").write_text(
        "from torch.nn import Linear as Base\nclass Own(Base): pass"
    )
    sys.path.append("lib")
    build = notebook(CELL + "from own_layers import Own as Dense").build
    sweep = critlab.sweep({"depth": [1, 2]}, model=build, workers=1, **TINY)
    assert [len(run.layers) for run in sweep.runs] == [1, 2]
    assert sweep.to_frame()["status"].tolist() == ["finished"] * 2
