import os
import signal

import pytest

from critlab.runs.catalogue import list_sessions


@pytest.fixture
def path(tmp_path):
    """A place for a session. A worker that a failed test leaves behind is killed."""
    yield tmp_path / "run.json"
    for entry in list_sessions():
        if entry.live and entry.progress.pid not in (0, os.getpid()):
            os.kill(entry.progress.pid, signal.SIGKILL)
