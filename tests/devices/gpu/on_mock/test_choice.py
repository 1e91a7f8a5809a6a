"""Which card a run gets, and when it is trusted."""

import numpy as np
import pytest

from critlab.cli.main import main
from critlab.core.devices import kernel_cache, open_device
from critlab.core.devices.gpu import compiler, discover, selfcheck, toolkit
from critlab.core.devices.gpu.discover import GpuUnusable, open_gpu
from critlab.core.devices.gpu.load import GpuLoad
from critlab.runs import doctor
from tests.devices.gpu.tiny import TINY, experiment

FULL, IDLE = GpuLoad(0, 79 * 10**9, 80 * 10**9), GpuLoad(0, 0, 80 * 10**9)


@pytest.fixture
def first_card_full(mock, monkeypatch):
    monkeypatch.setattr(discover, "load_on_bus", {"mock:0": FULL, "mock:1": IDLE}.get)
    mock.card = None


@pytest.mark.parametrize("device", ["auto", "gpu"])
def test_a_run_goes_to_the_idle_card(first_card_full, mock, empty_card, device):
    run = experiment(device)
    assert np.isfinite(run.train(4)).all()
    assert mock.memory.used[0] == 0 < mock.memory.used[1]
    assert run.describe().environment["gpu"] == "1"


def test_a_card_that_is_named_or_already_in_use_is_kept(first_card_full):
    assert open_device("gpu:0")[0].index == 0
    assert open_device("auto")[0].index == 0


def test_a_card_in_another_s_exclusive_use_is_passed_over(mock):
    mock.card, mock.settings.taken = None, [0]
    assert open_device("auto")[0].index == 1
    mock.card, mock.settings.taken = None, [0, 1]
    device, (note,) = open_device("auto")
    assert device.kind == "cpu"
    assert "reserved by another program" in note


def test_after_a_sticky_error_the_remedy_is_a_new_process(mock):
    mock.fault = "an illegal address"
    with pytest.raises(GpuUnusable, match="Start Python again"):
        open_gpu()


@pytest.mark.parametrize("gap", [0.01, np.nan])
def test_a_gpu_is_refused_until_it_agrees_and_checked_again_under_another_compiler(
    monkeypatch, tmp_path, gap
):
    gaps = {"the loss": gap}
    monkeypatch.setattr(kernel_cache, "cache_folder", lambda device: tmp_path)
    monkeypatch.setattr(compiler, "compile_all", lambda *job: None)
    monkeypatch.setattr(selfcheck, "differences", lambda device: gaps)
    for _ in range(2):
        with pytest.raises(GpuUnusable, match="other results than the CPU for the loss"):
            open_gpu()

    gaps["the loss"] = 1e-6
    open_gpu()
    gaps["the loss"] = gap
    assert open_gpu(1).index == 1
    for library in ("NVVM", "nvJitLink", "numba-cuda"):
        with monkeypatch.context() as changed:
            changed.setitem(compiler.compiler_versions(), library, "1.0")
            with pytest.raises(GpuUnusable, match="other results"):
                open_gpu()


def test_doctor_names_the_compiler_and_finds_the_gpu_sound(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "TRIAL", TINY)
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "NVVM {NVVM}, nvJitLink {nvJitLink}".format(**toolkit.versions()) in report
    assert "gpu:0, Mock GPU" in report
    assert "agrees with the CPU" in report
