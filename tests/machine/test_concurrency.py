"""`critlab.run` in a user's own threads and forked processes."""

import os
import subprocess
import sys
import threading
import warnings
from contextlib import ExitStack

from threadpoolctl import threadpool_info, threadpool_limits

from critlab.process_wide import one_blas_thread, warnings_as
from tests.run.small import SMALL, outcome, run
from tests.sweep.sweeping import supervised

OPTIONS = SMALL | {"width": 96, "batch_size": 64, "epochs": 20}  # enough work for two threads
PROGRAM = f"""
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import critlab

def run(name):
    critlab.run(**{OPTIONS}, out=f"{{name}}.json", progress=False)

with ThreadPoolExecutor(2) as threads:
    list(threads.map(run, ["thread-1", "thread-2"]))
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(run, ["fork-1", "fork-2"])
run("after")
"""


def test_runs_in_threads_and_then_in_a_forked_pool_give_a_lone_runs_bits(tmp_path):
    run(tmp_path / "alone.json", **OPTIONS)
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"}
    process = subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment)
    with supervised(process):
        assert process.wait(timeout=120) == 0
    for name in ("thread-1", "thread-2", "fork-1", "fork-2", "after"):
        assert outcome(tmp_path / f"{name}.json") == outcome(tmp_path / "alone.json")


def test_blas_keeps_one_thread_until_the_last_of_overlapping_snapshots_ends():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"), ExitStack() as second:
        before = threads()
        with one_blas_thread():
            second.enter_context(one_blas_thread())
            limited = threads()
        assert threads() == limited
        second.close()
        assert threads() == before


def test_readers_in_two_threads_leave_the_warning_filters_as_they_were():
    before, entered, first_left = list(warnings.filters), threading.Event(), threading.Event()

    def read():
        with warnings_as("ignore"):
            entered.set()
            first_left.wait()

    with warnings_as("error"):
        (second := threading.Thread(target=read)).start()
        entered.wait(0.1)
    first_left.set()
    second.join()
    assert warnings.filters == before
