import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest

from critlab.config import make_config
from critlab.core.nn.parameters import Parameters
from critlab.core.subject import CoreSubject
from critlab.errors import InputError
from critlab.runs.experiment import Experiment
from critlab.runs.recorder import Recorder
from critlab.runs.training import train

SMALL = {"depth": 2, "grid": 7, "n_train": 300, "n_test": 40, "epochs": 3, "batch_size": 70}


def assert_same_state(first, second):
    assert first.keys() == second.keys()
    assert all(np.array_equal(first[name], second[name]) for name in first)


@pytest.fixture
def small(device):
    return lambda **options: Experiment(make_config(SMALL, {"device": device.kind}, options))


def test_probing_and_bursts_never_change_a_run(small):
    plain, probed = small(hold_chi=0.1), small(hold_chi=0.1, probes=5, fan=True)
    probed.describe()
    losses = []
    while probed.step < probed.total_steps:
        probed.snapshot(maps=True)
        losses += probed.train(2).tolist()
    assert plain.train(100).tolist() == losses
    assert_same_state(plain.state(), probed.state())
    assert probed.snapshot() == probed.snapshot()


@pytest.mark.parametrize("n_test", [13, 40])
def test_one_forward_pass_for_all_measures_changes_none_and_is_not_kept(small, monkeypatch, n_test):
    experiment = small(n_test=n_test, probe_inputs=13, residual=0.5)
    experiment.snapshot()
    experiment.train(2)
    shared = experiment.snapshot(maps=True)
    monkeypatch.setattr(CoreSubject, "at_rest", lambda subject: subject)
    assert experiment.snapshot(maps=True) == shared


def test_an_isometric_start_on_noise_is_the_same_with_no_training(small):
    measured, trained = (
        small(arch="mlp", grid=None, data="noise", init="isometric", epochs=epochs)
        for epochs in (0, 1)
    )
    assert None not in measured.snapshot().chi
    assert measured.snapshot().chi == trained.snapshot().chi


def test_a_restored_run_ends_where_an_unbroken_one_does(small):
    unbroken, restored = small(), small()
    unbroken.train(7)
    restored.restore(unbroken.state())
    assert unbroken.train(100).tolist() == restored.train(100).tolist()
    assert_same_state(unbroken.state(), restored.state())
    with pytest.raises(InputError, match="does not fit"):
        small(channels=3).restore(unbroken.state())


def test_a_finished_run_frees_its_memory_without_the_garbage_collector(monkeypatch):
    config = make_config(SMALL, {"init": "critical", "fan": True, "n_train": 72})
    train(config, Recorder())  # compiling keeps frames alive
    placed, place = [], Parameters.place
    monkeypatch.setattr(
        Parameters, "place", lambda *a, **k: placed.append(weakref.ref(a[0])) or place(*a, **k)
    )
    gc.disable()
    try:
        train(config, Recorder())
        assert [reference() for reference in placed] == [None]
    finally:
        gc.enable()


def test_the_number_of_threads_changes_no_bit():
    variants = [{"residual": 1}, {"batch_size": 3}, {"arch": "lenet", "grid": 14, "norm": "none"}]
    program = f"""
from critlab.config import make_config
from critlab.runs.experiment import Experiment
for options in {variants}:
    experiment = Experiment(make_config({SMALL}, options, {{"device": "cpu"}}))
    print(experiment.train(15).tobytes().hex(), experiment.snapshot())"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"NUMBA_NUM_THREADS": threads}
        )
        for threads in "13"
    }
    assert len(outputs) == 1


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"arch": "mlp", "width": 65_536, "depth": 1000}, "--width"),
        (
            {"depth": 10_000, "channels": 64, "n_train": 20_000, "batch_size": 20_000},
            "--batch-size",
        ),
    ],
)
def test_a_run_too_large_for_memory_is_refused_with_the_remedy(small, options, remedy):
    with pytest.raises(InputError, match=f"GB .* {remedy}"):
        small(**options)


class TestWeightsFile:
    @pytest.fixture
    def weights(self, small):
        state = small(seed=5).state()
        return {name: array for name, array in state.items() if name.startswith(("blocks", "head"))}

    def test_missing_biases_and_norms_keep_their_initial_values(self, small, weights, tmp_path):
        given = {
            name: array.astype(np.float64) for name, array in weights.items() if array.ndim % 2 == 0
        }
        np.savez(tmp_path / "w.npz", **given)
        state = small(weights=tmp_path / "w.npz").state()
        assert_same_state({name: state[name] for name in weights}, weights)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"head.weight": None}, "lacks head.weight"),
            ({"head.bias": None, "head.bais": np.zeros(10)}, "Did you mean head.bias"),
            ({"blocks.0.weight": np.zeros((3, 3, 1, 16))}, r"needs \(16, 1, 3, 3\)"),
            ({"head.bias": np.full(10, np.nan)}, "finite"),
            ({"head.bias": np.full(10, "1")}, "finite"),
            ({"head.bias": np.full(10, None)}, "never unpickles"),
        ],
    )
    def test_errors(self, small, weights, tmp_path, change, message):
        np.savez(
            tmp_path / "w.npz", **{k: v for k, v in (weights | change).items() if v is not None}
        )
        with pytest.raises(InputError, match=message):
            small(weights=tmp_path / "w.npz")
