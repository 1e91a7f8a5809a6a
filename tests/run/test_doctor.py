import numpy as np
import pytest

from critlab.cli.main import main
from critlab.core.devices import open_device
from critlab.core.devices.gpu import discover
from critlab.core.devices.gpu.driver import Card, Driver
from critlab.runs import doctor


@pytest.fixture(autouse=True)
def no_gpu_and_a_small_trial(monkeypatch):
    monkeypatch.setattr(doctor, "TRIAL", doctor.TRIAL | {"depth": 2, "probe_inputs": 16})
    monkeypatch.setattr(discover, "card_is_fitted", lambda: False)
    set_driver(monkeypatch, None)


def set_driver(monkeypatch, driver):
    for module in (discover, doctor):
        monkeypatch.setattr(module, "find_driver", lambda: driver)


def test_a_machine_with_no_gpu_is_healthy(capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "cpu, as there is no NVIDIA GPU" in report
    assert "bit for bit" in report
    assert f"numpy {np.__version__}" in report


def test_asking_for_a_missing_gpu_does_not_fall_back(capsys):
    assert main(["doctor", "--device", "gpu"]) == 1
    report = capsys.readouterr().out
    assert "no NVIDIA GPU" in report
    assert "Trial" not in report


def test_an_unusable_gpu_is_named_with_its_remedy(capsys, monkeypatch):
    set_driver(monkeypatch, Driver((11, 8), (Card("NVIDIA A100", (8, 0)),)))
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    for finding in ("CUDA up to 11.8", "NVIDIA A100", "Update it", "no usable GPU"):
        assert finding in report


@pytest.mark.parametrize(
    ("gpu_chis", "status", "finding"),
    [
        ([1.0001, 1.0001], 0, "agrees with the CPU to 1e-04"),
        ([1.02, 1.02], 1, "off the CPU's by 2e-02"),
        ([1.0, 1.0001], 1, "results vary"),
        ([np.nan, np.nan], 1, "not finite"),
    ],
)
def test_a_gpu_must_repeat_itself_and_follow_the_cpu(
    capsys, monkeypatch, gpu_chis, status, finding
):
    chis = {"cpu": iter([1.0]), "gpu:0": iter(gpu_chis)}
    monkeypatch.setattr(discover, "open_gpu", lambda index: open_device("cpu")[0])
    monkeypatch.setattr(doctor, "trial", lambda _, device: {"chi": np.array([next(chis[device])])})
    assert main(["doctor", "--device", "gpu"]) == status
    assert finding in capsys.readouterr().out
