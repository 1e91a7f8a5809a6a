"""The mock catches the mistakes that it is there to catch."""

import numpy as np
import pytest
from numba import cuda

from critlab.core.devices.gpu import runtime, training
from critlab.core.devices.gpu.kernel import THREADS, Floats, kernel, real
from tests.devices.gpu.tiny import experiment

NO_BARRIER, UNEVEN_BARRIER, OVERRUN = 1, 2, 3


@kernel()
def careless(out: Floats, mistake: int) -> None:
    shared = cuda.shared.array(THREADS, real)
    thread = cuda.threadIdx.x
    shared[thread + (mistake == OVERRUN)] = thread
    if (mistake != NO_BARRIER) & ((mistake != UNEVEN_BARRIER) | (thread > 0)):
        cuda.syncthreads()
    out[thread] = shared[THREADS - 1 - thread]


def reversed_by_gpu(gpu, mistake):
    gpu.runtime.launch(careless, 1, out := gpu.zeros((THREADS,)), mistake)
    return gpu.download(out)


def test_a_missing_barrier_gives_nan(gpu):
    assert reversed_by_gpu(gpu, 0).tolist() == [*range(THREADS)][::-1]
    assert np.isnan(reversed_by_gpu(gpu, NO_BARRIER)).sum() == THREADS // 2


@pytest.mark.parametrize(
    ("mistake", "fault"), [(UNEVEN_BARRIER, "different barriers"), (OVERRUN, "its shared memory")]
)
def test_a_fault_in_a_cta_is_named(gpu, mock, mistake, fault):
    with pytest.raises(RuntimeError):
        reversed_by_gpu(gpu, mistake)
    assert fault in mock.fault


def test_one_value_past_a_view_is_a_fault_that_every_later_call_reports(gpu, mock):
    whole = gpu.zeros((100,))
    with pytest.raises(RuntimeError, match="illegal"):
        gpu.runtime.launch(training.add_scaled, 1, whole[:10], whole[50:61], np.float32(1), 11)
    assert "outside the arrays that it was given, in CTA 0 at thread 10" in mock.fault
    with pytest.raises(RuntimeError, match="illegal"):
        gpu.download(whole)


@pytest.mark.parametrize("mistake", ["no join before the update", "inputs are lent out again"])
def test_a_race_between_a_step_s_branches_is_found(mock, monkeypatch, mistake):
    run, fork = experiment("gpu", depth=3), runtime.Workspace.fork
    if "join" in mistake:
        monkeypatch.setattr(runtime.Runtime, "join", lambda self: None)
    else:
        monkeypatch.setattr(runtime.Workspace, "fork", lambda self, inputs: fork(self, ()))
    with pytest.raises(RuntimeError):
        run.train(2)
    assert "races with" in mock.fault
    mock.fault = None
    mock.scheduler.synchronize_all()
