import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from critlab.data import default, named
from tests.data.helpers import assert_same, load, refusal, write_idx


def test_default_run_is_the_cut_of_the_original_experiment(mirror):
    data = load("fashion", standardize=True)
    assert data.x_train.shape == (20_000, 14, 14, 1)
    assert data.x_test.shape == (5_000, 14, 14, 1)
    assert data.x_train.mean(dtype=np.float64) == pytest.approx(0, abs=1e-6)
    assert data.x_train.std(dtype=np.float64) == pytest.approx(1, abs=1e-6)
    assert data.classes[9] == "Ankle boot"
    assert not mirror.requests


def test_default_run_imports_nothing_heavy():
    script = (
        "import sys, critlab.data as d, critlab.config.resolve as r;"
        "d.load_dataset(r.make_config(), print);"
        "print({'numba', 'pandas', 'PIL', 'requests'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_shipped_file_and_full_set_give_the_same_bits(tmp_path, monkeypatch):
    rng = np.random.default_rng(1)
    x = rng.integers(256, size=(70, 28, 28), dtype=np.uint8)
    y = rng.permutation(70).astype(np.uint8) % 10
    folder = write_idx(
        named.own_folder("fashion"), dict(enumerate([x[:60], y[:60], x[60:], y[60:]]))
    )
    monkeypatch.setattr(default, "_COUNT", 25)
    monkeypatch.setattr(default, "FILE", tmp_path / "shipped.npz")
    default.write_shipped(named.read_named("fashion", print), default.FILE)
    for grid in (14, 7, 2):
        options = {"grid": grid, "n_train": 17, "n_test": 8, "standardize": True}
        assert_same(load("fashion", **options), load(folder, split="pooled", **options))
    # These need the full set.
    assert load("fashion", grid=28, n_train=17, n_test=8).shape == (28, 28, 1)
    assert len(load("fashion", n_train=18, n_test=8).x_train) == 18
    assert "70 samples" in refusal("fashion")


DEBIAN = Path(named.CATALOGUE["fashion"].in_system[0])


@pytest.mark.skipif(not DEBIAN.exists(), reason="needs the package dataset-fashion-mnist")
def test_shipped_file_holds_the_real_images():
    cut = {"grid": 14, "n_train": 20_000, "n_test": 5_000, "split": "pooled"}
    assert_same(load("fashion"), load(DEBIAN, **cut))
