"""A real Dask scheduler and two worker processes on loopback, each in a folder of its own."""

import json
import signal
import subprocess
import sys
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from distributed import LocalCluster

from critlab.cli.main import main
from critlab.runs.checkpoint import read_checkpoint
from critlab.runs.task import Result, Task
from critlab.sweeps.cluster import ClusterPool, _this_threads_worker
from critlab.sweeps.feed import SweepFeed
from tests.run.small import ENDLESS, outcome, run, spawn, wait_until
from tests.session.recording import begun
from tests.sweep.sweeping import kill_tree, supervised, words


def dask(folder, command, *arguments):
    folder.mkdir()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    module = f"distributed.cli.dask_{command}"
    return subprocess.Popen([sys.executable, "-m", module, *local, *arguments], cwd=folder, **quiet)


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and each worker by its folder."""
    file = tmp_path / "scheduler.json"
    with ExitStack() as stack:
        scheduler = dask(
            tmp_path / "scheduler", "scheduler", "--port=0", f"--scheduler-file={file}"
        )
        stack.enter_context(supervised(scheduler))
        workers = {}
        for folder in (tmp_path / "one", tmp_path / "two"):
            options = ["--nthreads=1", "--no-nanny", f"--local-directory={folder}"]
            worker = dask(folder, "worker", f"--scheduler-file={file}", *options)
            workers[folder] = stack.enter_context(supervised(worker))
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        yield json.loads(file.read_text())["address"], workers


def is_training(folder):
    return any(path.stat().st_size > 3000 for path in folder.glob("**/run.json.journal"))


def test_results_come_back_a_stop_saves_and_a_lost_workers_run_is_done_again(cluster, tmp_path):
    address, workers = cluster
    endless = tmp_path / "endless"
    with supervised(
        spawn(*words(endless, "depth=1,2,3,4,5,6,7,8", scheduler=address, **ENDLESS))
    ) as caller:
        wait_until(lambda: all(map(is_training, workers)))
        caller.send_signal(signal.SIGINT)
        caller.communicate()
    assert caller.returncode == 130
    stopped = [o for o in SweepFeed(endless).outcomes if o.state != "waiting"]
    assert [o.state for o in stopped] == ["stopped"] * 2
    assert all(read_checkpoint(o.path).step for o in stopped)

    folder, long = tmp_path / "sweep", {"epochs": 300, "probe_every": 20}
    with supervised(spawn(*words(folder, "depth=1,2", scheduler=address, **long))) as caller:
        lost = wait_until(lambda: next(filter(is_training, workers), None))
        kill_tree(workers[lost])
        caller.communicate()
    assert caller.returncode == 0
    assert list(lost.glob("**/run.json.journal")), "the worker was lost in the midst of a run"
    for depth in (1, 2):
        run(tmp_path / f"{depth}.json", depth=depth, **long)
        assert outcome(folder / f"depth={depth},seed=0.json") == outcome(tmp_path / f"{depth}.json")


@pytest.fixture(scope="module")
def scheduler_in_this_process():
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **local) as cluster:
        yield cluster.scheduler_address


def result_of(path, address):
    with closing(ClusterPool(address, "cpu")) as pool:
        pool.start(Task({}, str(path)))
        ((_, result),) = wait_until(lambda: pool.wait(0.1), seconds=20)
    return result


@pytest.mark.parametrize("kind", [TimeoutError, CancelledError, OSError])
def test_a_tasks_own_error_fails_that_run(scheduler_in_this_process, tmp_path, monkeypatch, kind):
    def fail(device, in_torch):
        raise kind("the file server is away")

    monkeypatch.setattr("critlab.sweeps.cluster._this_threads_worker", fail)
    result = result_of(tmp_path / "run.json", scheduler_in_this_process)
    assert result == Result(f"{kind.__name__}: the file server is away", 1)


def test_a_result_never_replaces_a_session_that_is_being_written(
    scheduler_in_this_process, tmp_path, monkeypatch
):
    monkeypatch.setattr("critlab.sweeps.cluster._run_there", lambda *_: (Result(), {"": b"theirs"}))
    with begun(path := tmp_path / "run.json", 1):
        assert "another process" in result_of(path, scheduler_in_this_process).problem
        assert path.read_bytes() != b"theirs"


def test_a_bad_address_is_one_line_and_leaves_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert main(words(tmp_path / "sweep", "depth=1,2", scheduler="nonsense://")) == 2
    assert "No Dask scheduler answers" in capsys.readouterr().err
    assert not (tmp_path / "sweep").exists()


def test_threads_get_a_gpu_each_though_the_first_has_made_its_own_busy(monkeypatch):
    orders = iter([[0, 1], [1, 0]])
    monkeypatch.setattr("critlab.core.devices.gpu.discover.usable_gpus", lambda: next(orders))
    monkeypatch.setattr("critlab.sweeps.cluster.Worker", lambda threads, device: device)
    chosen = set()
    for _ in range(2):
        with ThreadPoolExecutor(1) as thread:
            chosen.add(thread.submit(_this_threads_worker, "gpu", False).result())
    assert chosen == {"gpu:0", "gpu:1"}
