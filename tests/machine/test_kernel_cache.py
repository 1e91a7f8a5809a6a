import errno
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from critlab.core.devices import kernel_cache
from critlab.core.devices.kernel_cache import cached


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "cache_folder", lambda device: tmp_path / "cache" / device)
    return tmp_path / "cache" / "cpu"


def fetch(target="avx2", build=None):
    return cached("cpu", "tile", target, build or (lambda: f"code for {target}".encode()))


def test_each_target_is_built_once_and_gets_its_own_code(folder):
    for build in (None, pytest.fail):
        assert fetch("avx2", build) == b"code for avx2"
        assert fetch("avx512", build) == b"code for avx512"


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole, other: b"",
        lambda whole, other: whole[:-1],
        lambda whole, other: bytes(len(whole)),
        lambda whole, other: whole[:-1] + b"?",
        lambda whole, other: other,
    ],
    ids=["emptied", "cut", "zeroed", "changed", "swapped"],
)
def test_a_damaged_entry_is_built_again_and_mended(folder, damage):
    fetch()
    (file,) = folder.iterdir()
    fetch("avx512")
    (other,) = set(folder.iterdir()) - {file}
    file.write_bytes(damage(file.read_bytes(), other.read_bytes()))
    assert fetch() == fetch(build=pytest.fail) == b"code for avx2"


def test_a_cache_that_cannot_be_made_costs_only_the_building(folder):
    folder.parent.touch()
    assert fetch() == b"code for avx2"


@pytest.mark.parametrize("cause", [errno.EDQUOT, errno.EROFS])
def test_a_cache_that_takes_no_more_serves_what_it_has(folder, monkeypatch, cause):
    def refuse(path, _):
        path.touch()
        raise OSError(cause, "refused")

    fetch()
    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert (fetch(build=pytest.fail), fetch("neon")) == (b"code for avx2", b"code for neon")
    assert len(list(folder.iterdir())) == 1


TILE = """
import ctypes, sys
from llvmlite import binding
from critlab.core.devices.cpu.tiles import link_tiles

link_tiles()
tile = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(binding.address_of_symbol("critlab_product_tile"))
print("linked", flush=True)
if sys.argv[1:]:
    tile((ctypes.c_int64 * 20)(*map(int, sys.argv[1:])))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 processors")
def test_unlike_cpus_get_their_own_tiles_and_an_unknown_shape_is_never_skipped(tmp_path):
    def link(features, *shape):
        target = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
        environment = os.environ | target | {"XDG_CACHE_HOME": str(tmp_path)}
        command = [sys.executable, "-c", TILE, *shape]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True)
        assert done.stdout == b"linked\n"
        return done.returncode, len(list(tmp_path.glob("critlab/kernels/*/*")))

    assert link("+avx512f") == (0, 2)
    assert link("+sse2", "8", "3") == (-signal.SIGILL, 4)  # a shape that only AVX-512 has
