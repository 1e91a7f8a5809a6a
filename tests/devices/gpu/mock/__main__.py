"""Runs Python on the mock, with these arguments. docs/gpu.md lists its settings."""

import json
import os
import sys

from tests.devices.gpu import mock

if reason := mock.why_unavailable():
    sys.exit(reason)
settings = json.loads(os.environ.get(mock.VARIABLE, "{}"))
os.execve(sys.executable, [sys.executable, *sys.argv[1:]], mock.environment(**settings))
