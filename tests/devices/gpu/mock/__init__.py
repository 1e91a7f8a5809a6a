"""A mock of CUDA under the real CuPy, which runs the kernels' real PTX on the CPU.

    python -m tests.devices.gpu.mock -m critlab doctor

It runs no machine code and no real driver, does nothing concurrently and says nothing of speed.
A process must choose it before importing CuPy, so it is chosen by the environment, which critlab's
workers inherit.
"""

import json
import os
import shutil
import sys
from pathlib import Path

VARIABLE = "CRITLAB_MOCK_CUDA"
ACTIVE = VARIABLE in os.environ
_HERE = Path(__file__).parent


def environment(**settings):
    """For a process that runs on the mock. `settings` are fields of `machine.Settings`."""
    paths = [_HERE / "startup", _HERE.parents[3], os.environ.get("PYTHONPATH")]
    return os.environ | {
        VARIABLE: json.dumps(settings),
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
    }


def why_unavailable():
    """None if the mock can run here."""
    from critlab.core.devices.gpu.discover import installed_version

    if sys.platform != "linux":
        return "CuPy and NVIDIA's compilers have no packages for this system"
    if not shutil.which("cc"):
        return "the mock of CUDA needs a C compiler, cc"
    cupy = installed_version("cupy-cuda13x") or installed_version("cupy-cuda12x") or "0.0"
    if tuple(map(int, cupy.split(".")[:2])) < (14, 3) or not installed_version("numba-cuda"):
        return "the mock of CUDA needs numba-cuda and CuPy 14.3 or later: install the mock extra"
    return None
