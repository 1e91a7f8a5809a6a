"""Two real ranks under DDP and FSDP. One job runs all the cases."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import critlab
from critlab.cli.main import main
from tests.trainers.checks import trace_of, traced
from tests.trainers.lightning_runs import network
from tests.trainers.transformers_runs import llama

SHARDED = ["fsdp2", "fsdp2 bf16", "fsdp1", "lightning fsdp2", "lightning fsdp1"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "taken.json").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        command = [sys.executable, "-m", "tests.trainers.two_ranks", folder]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("case", ["lightning ddp", "transformers ddp", *SHARDED])
def test_each_rank_trains_the_same_to_the_bit_and_one_records(folder, ranks, case):
    for watched, plain in (seen[case] for seen in ranks):
        assert watched == plain
    session = critlab.load(folder / f"{case}.json")
    assert session.status == "finished" and not session.alerts
    assert not any("failed" in note for note in session.notes)
    assert [each.step for each in session.snapshots[:3]] == [0, 2, 4]
    for name in ("lr", "grad_norm"):
        assert traced(session, name).keys() == traced(session, "loss").keys()
    is_sharded = case in SHARDED
    assert bool(session.snapshots[-1].chi) != is_sharded
    assert any("Left out: chi" in note for note in session.notes) == is_sharded
    assert not list(folder.glob("*-2.json"))


def test_every_rank_acts_on_a_fault_or_a_mistake(ranks):
    first, second = ranks
    for seen in ranks:
        assert seen["fsdp2 fault"] == seen["fsdp2 break"] == seen["lightning stop"] == 3
        assert "step 3" in seen["transformers raise"] and "fsdp2 taken" not in seen
    assert first["lightning function"] == second["lightning function"]


def test_a_model_that_talks_to_other_ranks_is_left_alone(folder, ranks):
    assert not (folder / "gathering.json").exists()
    assert all(watched == plain for watched, plain in (seen["gathering"] for seen in ranks))


@pytest.mark.parametrize("case", ["fsdp2", "fsdp1"])
def test_a_sharded_model_reads_as_the_whole_one_does(folder, ranks, case):
    session = critlab.load(folder / f"{case}.json")
    assert traced(session, "grad_norm") == trace_of(ranks[0][case][1][1])
    torch.manual_seed(0)
    model = network()
    whole, start = critlab.probe(model, torch.randn(8, 12), probes=2), session.snapshots[0]
    assert session.layers == whole.layers
    assert session.config["parameters"] == whole.session.config["parameters"]
    assert start.q == pytest.approx(whole.q, rel=1e-4) and start.dead == whole.dead
    if case == "fsdp2":
        assert start.weight[1] == pytest.approx(model[4].weight[:8].square().mean().item() ** 0.5)
        assert all(session.snapshots[1].update)


def test_a_sharded_transformer_shows_its_attention(folder):
    torch.manual_seed(0)
    whole = critlab.probe(llama(), torch.randint(20, (4, 6)), probes=2)
    session = critlab.load(folder / "llama.json")
    assert session.layers == whole.layers
    logits = [each.attention_logit[0] for each in (session.snapshots[0], whole)]
    assert logits[0] == pytest.approx(logits[1], rel=1e-4)


def test_a_session_without_chi_can_be_read(folder, capsys):
    assert main(["replay", str(folder / "fsdp2.json"), "--batch"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "Left out: chi" in said and "forward passes alone, no fault or warning" in said
