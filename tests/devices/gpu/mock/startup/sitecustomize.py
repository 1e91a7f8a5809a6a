"""Python imports this as it starts, if `mock.environment` has put it on the path."""

import os
import traceback

try:
    from tests.devices.gpu.mock.install import install

    install()
except Exception:  # Python would print one line and go on without the mock
    traceback.print_exc()
    os._exit(1)
