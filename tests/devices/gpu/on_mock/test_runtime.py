"""Graphs, their branches and the compiler's list, under the real CuPy."""

import gc
from collections import Counter
from dataclasses import replace

import cupy
import numpy as np
import pytest

from critlab.core.devices.gpu import (
    compiler,
    convolution,
    plancheck,
    runtime,
    selfcheck,
    weight_gradient,
)
from critlab.core.devices.gpu.convolution import Geometry
from critlab.core.devices.gpu.driver import gpu_has_failed
from critlab.core.devices.interface import LANES
from critlab.errors import InputError
from tests.devices.gpu.tiny import experiment


def test_each_call_does_the_work_once_and_python_runs_only_twice(gpu):
    total, one, traced = gpu.zeros((1,)), gpu.upload(np.ones(1, np.float32)), []

    def work():
        traced.append(cupy.cuda.get_current_stream().is_capturing())
        gpu.add_scaled(total, 1.0, one)

    replay = gpu.replayable(work)
    for calls in range(1, 5):
        replay()
        assert gpu.download(total).tolist() == [calls]
    assert traced == [False, True]


def test_a_step_is_ordered_with_the_stream_that_the_user_chose():
    expected = experiment("gpu").train(4)
    with cupy.cuda.Stream(non_blocking=True):
        assert experiment("gpu").train(4).tolist() == expected.tolist()


def test_a_norm_is_one_launch_each_way_and_weight_gradients_are_on_a_branch(mock):
    experiment("gpu", depth=5, n_train=32).train(2)
    nodes = mock.graphs[-1].nodes
    trunk = Counter(node.name for node in nodes if node.stream is nodes[0].stream)
    branch = [node for node in nodes if node.stream is not nodes[0].stream]
    assert trunk["activate"] == trunk["differentiate"] == 5
    assert trunk.total() == 25
    assert Counter(node.name for node in branch) == {"weight_gradient": 6, "add_parts": 5}
    waiting = [
        node.name for node in nodes if node not in branch and branch[0].is_over_by(node.clock)
    ]
    assert waiting == ["update", "finish_step"]


@pytest.mark.parametrize("options", [{"residual": 0.5, "hold_chi": 0.1}, {"norm": "none"}])
def test_branches_do_not_race_where_tensors_are_changed_in_place(options):
    on_gpu, on_cpu = (experiment(device, depth=4, **options) for device in ("gpu", "cpu"))
    np.testing.assert_allclose(on_gpu.train(4), on_cpu.train(4), rtol=1e-4)


def test_the_order_of_threads_and_ctas_changes_no_bit(gpu, mock):
    forwards = selfcheck.exercise(gpu)
    mock.settings.backwards = True
    for name, backwards in selfcheck.exercise(gpu).items():
        np.testing.assert_array_equal(backwards, forwards[name], name)


def test_a_graph_s_temporaries_live_as_long_as_it_does(gpu, mock, empty_card):
    x = gpu.zeros((1, 1, 1, 64, LANES))
    before = empty_card()
    replay = gpu.replayable(lambda: gpu.activate(x, "relu", None))
    replay()
    replay()
    assert empty_card() >= before + x.nbytes
    replay()
    del replay
    assert mock.memory.used[0] == before


def test_running_out_of_memory_in_a_capture_leaves_the_gpu_usable(gpu, mock):
    sizes = iter([1, mock.settings.memory, 1])
    replay = gpu.replayable(lambda: gpu.zeros((next(sizes),)))
    replay()
    with pytest.raises(MemoryError, match="GPU is out of memory"):
        replay()
    assert gc.isenabled()
    assert not gpu_has_failed()
    replay()
    assert gpu.download(gpu.zeros((1,))).tolist() == [0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of a snapshot with no arithmetic done
@pytest.mark.parametrize(
    "options",
    [{}, {"epochs": 0}, {"arch": "lenet", "grid": 28}],
    ids=["stack", "no training", "lenet"],
)
def test_the_layers_kernels_are_listed_before_a_run_needs_them(mock, monkeypatch, options):
    listed, launched, loaded = set(), set(), runtime._loaded
    mock.settings.computes = False
    monkeypatch.setattr(compiler, "compile_all", lambda kernels, _: listed.update(kernels))
    monkeypatch.setattr(runtime, "_loaded", lambda *key: launched.add(key[-1]) or loaded(*key))
    run = experiment("gpu", **options)
    run.train(4)
    run.snapshot(maps=True)
    assert listed <= launched
    assert {kernel.name for kernel in launched - listed if kernel.variant} <= {"update"}


LAYER = Geometry((4, 4, 3), (4, 4, 3), 3, 1)


@pytest.mark.parametrize(
    ("kernel", "flaw"),
    [
        (
            convolution.convolve(LAYER, convolution.choose_tiling(LAYER, False, 132), False),
            {"stages": 0},
        ),
        (
            weight_gradient.weight_gradient(LAYER, weight_gradient.choose_tiling(3, 28), True),
            {"column_loads": 1},
        ),
    ],
    ids=["convolve", "weight_gradient"],
)
def test_a_kernel_that_is_wrong_for_its_plan_is_refused(gpu, kernel, flaw):
    assert plancheck.is_right(gpu, kernel)
    kernel = replace(kernel, plan=kernel.plan._replace(**flaw))
    for _ in range(2):
        with pytest.raises(InputError, match=f"wrong results .*{kernel.name} .*--device cpu"):
            gpu.compile_ahead(lambda: gpu.runtime.launch(kernel, 1))
