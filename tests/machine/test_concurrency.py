"""`critlab.run` in a user's own threads and forked processes."""

import os
import subprocess
import sys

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
