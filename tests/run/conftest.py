import os

import pytest

from critlab.runs import recorder, training
from critlab.session import lease
from tests.run.small import outcome, run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


@pytest.fixture
def unbroken(tmp_path_factory):
    def outcome_of(**options):
        path = tmp_path_factory.mktemp("unbroken") / "run.json"
        run(path, **options)
        return outcome(path)

    return outcome_of


@pytest.fixture
def restless(monkeypatch):
    """Bursts of one step, with a report and a checkpoint after each, and no wait for the disk."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(lease, "_MISSED_RENEWALS", 0)  # or a lock's copy is waited for
    monkeypatch.setattr(training, "_BURST_SECONDS", 0)
    monkeypatch.setattr(recorder, "_REPORT_SECONDS", 0)
    monkeypatch.setattr(recorder, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(recorder, "_SAVE_SHARE", float("inf"))
