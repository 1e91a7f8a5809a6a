import pytest

from tests.devices.present import device_names, make_device


@pytest.fixture(scope="session", params=[name for name in device_names() if name != "cpu"])
def gpu(request):
    """A real GPU, or the simulator in the process that test_in_simulator.py starts."""
    return make_device(request.param)
