"""`tune` and `watch` in a job of several processes."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import critlab


def test_two_real_ranks_stay_the_same_and_record_once(tmp_path):
    subprocess.run([sys.executable, Path(__file__).with_name("two_ranks.py"), tmp_path], check=True)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    for case in ("wrapped", "inner"):
        assert first[case] == second[case]
        scales, before, after = first[case]
        assert after[0] == pytest.approx(before[0] * scales[0]) and scales[0] > 1.2

    for (said, before, after), says in (
        (first["alone"], "Not all 2 ranks"),
        (first["failing"], "rank 1 failed"),
        (second["failing"], "could not be run"),
    ):
        assert says in said and after == before
    assert (first["wrote"], second["wrote"]) == ([True, True], [False, False])


def test_an_independent_task_under_srun_records_from_its_start(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "3")
    model, inputs = nn.Sequential(nn.Linear(4, 4, bias=False), nn.ReLU()), torch.randn(8, 4)
    with critlab.watch(model, inputs, probes=2) as lab:
        model[0].weight.data *= 3
        lab.step()
    start, end = critlab.load(lab.path).snapshots
    assert (start.step, end.step, end.chi) == (0, 1, pytest.approx([9 * start.chi[0]], rel=1e-4))
