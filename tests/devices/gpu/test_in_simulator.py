"""Runs the tests that need a GPU on the simulator, which a process must choose as it starts."""

import os
import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "tests", ["test_kernels.py", "gpu/test_tilings.py", "gpu/test_against_cpu.py"]
)
def test_passes_in_the_simulator(tests, pytestconfig):
    selection = ["-k", "simulator", "-m", "not large", f"tests/devices/{tests}"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *selection],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\d+ passed", result.stdout)
