"""Each usual way in which a GPU is unusable is named, with its remedy."""

import ctypes
import subprocess
import sys

import pytest

from critlab.core.devices.cpu.device import CpuDevice
from critlab.core.devices.gpu import discover, driver, selfcheck
from critlab.core.devices.gpu.discover import GpuUnusable, NoGpu, open_gpu, usable_gpus
from critlab.core.devices.gpu.driver import Card, Driver
from critlab.core.devices.gpu.load import GpuLoad

H100, V100 = Card("NVIDIA H100", (9, 0), "0000:17:00.0"), Card("Tesla V100", (7, 0), "0000:65:00.0")
WORKING = {
    "cupy-cuda12x": "14.3.0",
    "numba-cuda": "0.30.4",
    "cuda-bindings": "12.9.1",
    "numpy": "2.4.6",
}
CUDA_12, CUDA_13 = Driver((12, 4), (H100,)), Driver((13, 0), (H100,))
ONLY_CUPY_13 = {"cupy-cuda12x": None, "cupy-cuda13x": "14.3.0"}
COMPILER_13 = {"nvidia-nvvm": "13.5.79", "nvidia-nvjitlink": "13.0.88"}


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(discover, "current_gpu", lambda: None)
    monkeypatch.setattr(discover, "gpu_has_failed", lambda: False)
    monkeypatch.setattr(discover, "load_on_bus", lambda bus: None)

    def set_up(found, changes=None, fitted=False):
        monkeypatch.setattr(discover, "find_driver", lambda: found)
        monkeypatch.setattr(discover, "card_is_fitted", lambda: fitted)
        monkeypatch.setattr(discover, "installed_version", (WORKING | (changes or {})).get)

    return set_up


@pytest.mark.parametrize(
    ("found", "changes", "message"),
    [
        (CUDA_12, {"cupy-cuda12x": None}, r"needs CuPy.*critlab\[cuda12\]"),
        (CUDA_13, {"cupy-cuda12x": None}, r"needs CuPy.*critlab\[cuda13\]"),
        (CUDA_13, {"numba-cuda": None}, r"needs numba-cuda.*critlab\[cuda12\]"),
        (CUDA_12, ONLY_CUPY_13, r"is for CUDA 13.*uninstall cupy-cuda13x.*\[cuda12\]"),
        (Driver((13, 0), (V100,)), ONLY_CUPY_13, r"V100 with this driver needs CUDA 12"),
        (
            Driver((13, 0), (V100,)),
            ONLY_CUPY_13 | COMPILER_13,
            r"uninstall cupy-cuda13x nvidia-nvvm nvidia-nvjitlink, then .*\[cuda12\]",
        ),
        (Driver((13, 0), (V100,)), COMPILER_13, r"for CUDA 13.*uninstall nvidia-nvvm nvidia-nvjit"),
        (CUDA_12, {"cupy-cuda12x": None, "cupy-cuda11x": "13.0"}, r"is for CUDA 11"),
        (CUDA_12, {"cuda-bindings": "13.0.1"}, r"numba-cuda is set up for CUDA 13"),
        (CUDA_13, {"cupy-cuda13x": "14.3.0"}, r"uninstall cupy-cuda12x cupy-cuda13x"),
        (CUDA_12, {"numpy": "2.5.0rc1"}, r"NumPy 2.5"),
        (Driver((11, 8), (H100,)), {}, r"driver is too old.*525"),
        (Driver((12, 0), (Card("K80", (3, 7)),)), {}, r"K80 is too old"),
        (Driver((12, 4), (), error=803), {}, r"restart the machine"),
        (Driver((12, 4), (), error=999), {}, r"error 999.*nvidia-smi"),
    ],
)
def test_an_unusable_gpu_gets_one_line_with_cause_and_remedy(machine, found, changes, message):
    machine(found, changes)
    with pytest.raises(GpuUnusable, match=message) as caught:
        open_gpu()
    assert not isinstance(caught.value, NoGpu)
    assert "\n" not in str(caught.value)
    assert usable_gpus() == []


@pytest.mark.parametrize("found", [None, Driver((12, 4), ())])
def test_no_gpu_is_told_from_one_that_no_driver_reaches(machine, found):
    machine(found)
    with pytest.raises(NoGpu):
        open_gpu()
    machine(found, fitted=True)
    with pytest.raises(GpuUnusable, match="no driver reaches it"):
        open_gpu()


@pytest.mark.parametrize(("value", "told"), [("", "is empty"), ("-1", "is '-1'")])
def test_hidden_gpus_are_blamed_on_the_variable(machine, monkeypatch, value, told):
    machine(Driver((12, 4), ()))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    with pytest.raises(GpuUnusable, match=f"CUDA_VISIBLE_DEVICES {told}"):
        open_gpu()


def test_gpus_are_counted_and_an_index_past_them_is_refused(machine):
    machine(Driver((13, 0), (H100, H100)))
    assert usable_gpus() == [0, 1]
    with pytest.raises(GpuUnusable, match=r"no gpu:2\. Use gpu:0 to gpu:1"):
        open_gpu(2)


def test_a_broken_cupy_is_reported_in_one_line(machine, monkeypatch, tmp_path):
    machine(CUDA_12)
    (tmp_path / "cupy.py").write_text("raise ImportError('===\\nlong') from OSError('no\\nnvrtc')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(GpuUnusable, match=r"failed to start \(OSError: no nvrtc\)"):
        open_gpu()


@pytest.mark.parametrize(
    ("loads", "order"),
    [
        ([None, None, None], [0, 1, 2]),
        ([(0, 0.5), (3, 0), (0, 1)], [0, 1, 2]),
        ([(100, 10), (0, 0), (30, 4)], [1, 2, 0]),
        ([(0, 70), (40, 20), (0, 79.5)], [1, 0]),
        ([(0, 79.5), (0, 79.5), (0, 79.5)], [0, 1, 2]),
    ],
)
def test_the_least_busy_card_comes_first_and_full_ones_are_left_out(
    machine, monkeypatch, loads, order
):
    machine(Driver((12, 4), tuple(Card("H100", (9, 0), str(bus)) for bus in range(3))))
    found = [load and GpuLoad(load[0], int(load[1] * 2**30), 80 << 30) for load in loads]
    monkeypatch.setattr(discover, "load_on_bus", lambda bus: found[int(bus)])
    assert usable_gpus() == order


def test_an_old_card_does_not_hide_the_ones_after_it(machine):
    machine(Driver((13, 0), (V100, H100)), ONLY_CUPY_13)
    assert usable_gpus() == [1]


def test_the_self_check_s_file_has_the_cpu_s_results():
    """If the CPU's are right and have changed, selfcheck.py says how to write it again."""
    gaps = selfcheck.differences(CpuDevice())
    assert gaps.keys() == selfcheck.exercise(CpuDevice()).keys()
    assert all(gap < 1e-5 for gap in gaps.values()), gaps


class DriverLibrary:
    def __init__(self, status):
        self.cuInit = lambda flags: status

    def cuDriverGetVersion(self, version):
        version._obj.value = 12040

    def cuDeviceGetCount(self, count):
        count._obj.value = 2
        return 0

    def cuDeviceGet(self, handle, index):
        handle._obj.value = index

    def cuDeviceGetName(self, name, length, handle):
        name.value = (H100, V100)[handle.value].name.encode()

    def cuDeviceGetPCIBusId(self, address, length, handle):
        address.value = (H100, V100)[handle.value].bus.encode()

    def cuDeviceGetAttribute(self, value, attribute, handle):
        from cuda.bindings.driver import CUdevice_attribute

        part = ["MAJOR", "MINOR"].index(CUdevice_attribute(attribute).name.split("CAPABILITY_")[1])
        value._obj.value = (H100, V100)[handle.value].capability[part]


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (0, Driver((12, 4), (H100, V100))),
        (100, Driver((12, 4), ())),
        (803, Driver((12, 4), (), 803)),
        (34, None),
    ],
)
def test_the_driver_s_answers_are_read(monkeypatch, status, expected):
    pytest.importorskip("cuda.bindings.driver")  # while ctypes is still whole
    monkeypatch.setattr(ctypes, "CDLL", lambda name: DriverLibrary(status))
    assert driver.find_driver() == expected


@pytest.mark.parametrize(
    ("vendor", "kind", "fitted"),
    [("0x10de", "0x030200", True), ("0x10de", "0x040300", False), ("0x1002", "0x030000", False)],
)
def test_only_nvidia_s_display_devices_count(monkeypatch, tmp_path, vendor, kind, fitted):
    (tmp_path / "slot").mkdir()
    (tmp_path / "slot/vendor").write_text(vendor + "\n")
    (tmp_path / "slot/class").write_text(kind + "\n")
    monkeypatch.setattr(driver, "_PCI_DEVICES", tmp_path)
    assert driver.card_is_fitted() == fitted


def test_looking_for_a_gpu_imports_nothing_heavy():
    script = (
        "import sys; from critlab.core.devices.gpu.discover import usable_gpus; usable_gpus(); "
        "print({'cupy', 'numba', 'cuda.bindings'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
