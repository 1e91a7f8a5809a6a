"""What runs take of a card. Mostly no kernel is run, so the runs can be large."""

import cupy
import numpy as np
import pytest

from critlab.core.devices.gpu.device import GpuDevice
from critlab.core.devices.interface import LANES
from critlab.errors import InputError
from tests.devices.gpu.on_mock.sizing import drawn, estimate_and_peaks, whole_run
from tests.devices.gpu.tiny import experiment

NOISE = {"data": "noise", "n_train": 300, "n_test": 300}
WIDE = NOISE | {"channels": 64, "grid": 28, "depth": 3, "batch_size": 16}


# With no arithmetic done, no unit is ever found dead or alive.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"arch": "mlp", "width": 8},
        {"depth": 200, "epochs": 0, "probe_inputs": 100},
        NOISE | {"preset": "lenet", "grid": 28},
        *drawn(3, seed=0),
    ],
)
def test_the_estimate_is_within_a_quarter_of_the_peak(mock, options):
    mock.settings.computes = False
    estimate, *peaks = estimate_and_peaks(options)
    for peak in peaks:
        assert 0.75 <= estimate / peak <= 1.25


def test_chunks_shrink_to_fit_a_crowded_card(mock, empty_card):
    mock.settings.computes = False
    whole_run(WIDE | {"probes": 4})
    roomy = mock.memory.peak
    empty_card()
    mock.settings.memory = roomy // 5
    assert whole_run(WIDE | {"probes": 4}).device.chunk_bytes < GpuDevice.chunk_bytes


def test_the_size_of_chunks_changes_no_bit(monkeypatch):
    def snapshot():
        return experiment("gpu", n_test=800, probe_inputs=100).snapshot()

    roomy = snapshot()
    monkeypatch.setattr(GpuDevice, "chunk_bytes", 1)
    assert snapshot() == roomy


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"batch_size": 300, "probes": 2}, "Lower --batch-size"),
        ({"probes": 1000}, "Lower --probes"),
        ({"depth": 200, "probes": 2, "epochs": 0}, "Lower --depth"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_before_it_takes_any(mock, empty_card, options, remedy):
    mock.settings.memory = 5 * 10**8
    with pytest.raises(InputError, match=f"GPU memory, and 500 MB is free. {remedy}"):
        whole_run(WIDE | options)
    assert mock.memory.peak == 0


def test_cupy_s_own_limit_counts(gpu, empty_card):
    pool = cupy.get_default_memory_pool()
    pool.set_limit(10**6)
    try:
        assert gpu.free_bytes() == 10**6
    finally:
        pool.set_limit(0)


def test_a_run_leaves_nothing_for_the_next(mock, empty_card):
    mock.settings.computes = False
    whole_run(WIDE)
    first = mock.memory.peak
    for _ in range(2):
        whole_run(WIDE)
    assert mock.memory.peak == first
    assert empty_card() == 0


@pytest.mark.parametrize("back", [False, True])
def test_weights_past_the_two_billionth_are_reached(gpu, mock, back):
    """Only the last CTA runs, and pages that it leaves alone take none of the host's memory."""
    inputs, outputs = (65, 2**25)[:: -1 if back else 1]
    weight = gpu.runtime.empty((outputs, 1, 1, inputs))
    assert weight.size > 2**31
    gpu.write(weight.reshape(-1)[-1:], np.float32(3))
    ones = gpu.upload(np.ones((1, 1, 1, outputs if back else inputs, LANES), np.float32))
    mock.settings.last_ctas = 1
    if back:
        result = gpu.convolve_back(ones, weight, 0, (1, 1))
    else:
        result = gpu.convolve(ones, weight, None, 0, (1, 1))
    assert gpu.download(result.reshape(-1, LANES)[-2:])[:, 0].tolist() == [0, 3]
