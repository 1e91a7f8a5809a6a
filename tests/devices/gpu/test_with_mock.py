"""What needs a GPU, on the mock of CUDA, which a process must choose as it starts."""

import os
import re
import subprocess
import sys

import pytest

from critlab.runs.feed import load
from critlab.sweeps.feed import SweepFeed
from tests.devices.gpu import mock
from tests.devices.gpu.tiny import TINY

if reason := mock.why_unavailable():
    pytest.skip(reason, allow_module_level=True)

_TESTS = ("test_kernels.py", "gpu/test_tilings.py", "gpu/test_against_cpu.py", "gpu/on_mock")


def python(*arguments, cwd=None, **settings):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=mock.environment(**settings),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_the_gpu_s_tests_pass(pytestconfig):
    selection = ["-k", "mock", "-m", "not large", *(f"tests/devices/{path}" for path in _TESTS)]
    result = python(
        "-m", "pytest", "-q", "-pno:cacheprovider", *selection, cwd=pytestconfig.rootpath
    )
    assert result.returncode == 0, result.stdout
    assert re.search(r"\d+ passed", result.stdout)


def sweep(folder, depths, *flags, **settings):
    fixed = [
        f"--{name.replace('_', '-')}={value}" for name, value in TINY.items() if name != "depth"
    ]
    words = ["sweep", f"depth={depths}", *fixed, *flags, "--batch", f"--out={folder}"]
    result = python("-m", "critlab", *words, **settings)
    feed = SweepFeed(folder)
    feed.poll()
    return result, [load(outcome.path) for outcome in feed.outcomes]


def test_a_sweep_falls_back_to_the_cpu_where_a_single_run_would(tmp_path):
    result, sessions = sweep(tmp_path / "sweep", "2,3", taken=[0])
    assert result.returncode == 0, result.stdout
    by_device = {session.environment["device"]: session for session in sessions}
    assert by_device.keys() == {"cpu", "gpu"}
    assert "Running on the CPU. Mock GPU is full" in by_device["cpu"].notes[0]


def test_a_worker_whose_gpu_has_failed_makes_way_for_a_new_one(tmp_path):
    """Only the deep runs have so many launches. One worker does all four, seed by seed."""
    flags = "--workers=1", "--seeds=2"
    result, sessions = sweep(tmp_path / "sweep", "2,60", *flags, fatal_launch=1000)
    statuses = [session.status for session in sessions]
    assert statuses == ["finished", "finished", "failed", "failed"], result.stdout
    assert sessions[1].environment["device"] == "gpu"
    assert "illegal memory access" in sessions[2].message


def test_the_gpu_check_needs_no_reader_of_files_and_stops_a_stage_at_its_limit(
    tmp_path, monkeypatch, pytestconfig
):
    for name in ("pandas", "PIL", "requests"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    script = pytestconfig.rootpath / "benchmarks/gpu_check.py"
    result = python(script, "--tiny", "run")
    assert result.returncode == 0 and "repeats exactly" in result.stdout, result.stdout
    result = python(script, "--tiny", "--limit=0", "run")
    assert result.returncode == 1 and "stopped after 0 s" in result.stdout, result.stdout
