import pytest

from tests.devices.present import device_names, make_device


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """Keep tests away from the user's sessions, settings and run index. Kernels stay cached."""
    home = tmp_path_factory.mktemp("home")
    for variable in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "KERAS_HOME"):
        monkeypatch.setenv(variable, str(home / variable.lower()))
    monkeypatch.setenv("CRITLAB_SESSIONS", str(home / "sessions"))
    monkeypatch.delenv("CRITLAB_DATA", raising=False)


@pytest.fixture(scope="session", params=device_names())
def device(request):
    """Each device that is present."""
    return make_device(request.param)
