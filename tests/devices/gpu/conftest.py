import pytest

from tests.devices.gpu import mock
from tests.devices.present import device_names, make_device

collect_ignore = [] if mock.ACTIVE else ["on_mock"]


@pytest.fixture(scope="session", params=[name for name in device_names() if name != "cpu"])
def gpu(request):
    """A real GPU, or the mock in the process that test_with_mock.py starts."""
    return make_device(request.param)
