"""Whole runs on the GPU: they follow the CPU's, repeat exactly, and cross between devices."""

import numpy as np
import pytest

import critlab
from critlab.core.devices.gpu import selfcheck
from tests.devices.gpu.tiny import TINY, experiment

pytestmark = pytest.mark.usefixtures("gpu")


def assert_same_state(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, atol=1e-5, err_msg=name)


def test_the_self_check_passes(gpu):
    assert all(gap < 1e-5 for gap in selfcheck.differences(gpu).values())


def test_a_run_and_its_snapshot_follow_the_cpu_s():
    on_gpu, on_cpu = experiment("gpu", epochs=3), experiment("cpu", epochs=3)
    np.testing.assert_allclose(on_gpu.train(6), on_cpu.train(6), rtol=1e-5)
    assert_same_state(on_gpu.state(), on_cpu.state())
    found, expected = on_gpu.snapshot(maps=False), on_cpu.snapshot(maps=False)
    for name in ("loss", "accuracy", "chi", "gain", "q", "surviving", "singular_values"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=1e-3, abs=1e-6)
    assert {"cosine", "cka", "dead", "gradient", "update"} <= expected.measures.keys()
    for name, values in expected.measures.items():
        assert found.measures[name] == pytest.approx(values, rel=1e-3, abs=1e-5), name


def test_replayed_steps_follow_a_schedule():
    options = {"epochs": 3, "warmup": 3, "schedule": "cosine", "weight_decay": 1, "loss": "squared"}
    on_gpu, on_cpu = (experiment(device, **options) for device in ("gpu", "cpu"))
    np.testing.assert_allclose([*on_gpu.train(4), *on_gpu.train(2)], on_cpu.train(6), rtol=1e-5)
    assert_same_state(on_gpu.state(), on_cpu.state())


def test_a_checkpoint_crosses_to_the_gpu_and_back():
    unbroken, first, second, third = map(experiment, ("cpu", "cpu", "gpu", "cpu"))
    unbroken.train(4)
    first.train(1)
    second.restore(first.state())
    second.train(2)
    third.restore(second.state())
    third.train(1)
    assert_same_state(third.state(), unbroken.state())


def test_graphs_give_the_same_bits_as_direct_launches():
    replayed, direct = experiment("gpu", depth=1), experiment("gpu", depth=1)
    replayed.train(2)
    direct.restore(replayed.state())
    assert replayed.train(2).tolist() == direct.train(2).tolist()
    for name, values in replayed.state().items():
        np.testing.assert_array_equal(direct.state()[name], values)


def test_running_out_of_gpu_memory_ends_the_run_with_its_session_saved(gpu, monkeypatch, tmp_path):
    def exhausted(*arguments):
        raise MemoryError

    monkeypatch.setattr(type(gpu), "update", exhausted)
    out = tmp_path / "run.json"
    with pytest.raises(critlab.CritlabError, match="Out of memory"):
        critlab.run(**TINY | {"depth": 1}, device="gpu", out=out, progress=False)
    session = critlab.load(out)
    assert session.status == "failed"
    assert session.snapshots[0].chi[0] > 0
