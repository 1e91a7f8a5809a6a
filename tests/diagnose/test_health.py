"""What must be called healthy, what training overrules, and what stays the same everywhere."""

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import Adam

import critlab
from benchmarks.diagnosis.corpus import cases, outcomes
from benchmarks.diagnosis.readings import shares
from benchmarks.diagnosis.stock import Siren
from critlab.diagnose.progress import progress
from critlab.diagnose.rules import RULES
from critlab.diagnose.verdict import health_at, judge
from docs import findings
from tests.diagnose.training import found, images, mlp, trained, verdict_on

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("depth", "activation", "health"),
    [(2, nn.ReLU, "healthy"), (4, nn.ReLU, "healthy"), (4, nn.Sigmoid, "doubtful")],
)
def test_an_ordered_start_need_not_be_sick(depth, activation, health):
    verdict = verdict_on(mlp(depth, activation), images()[0])
    assert (verdict.phase, verdict.health) == ("ordered", health)


def test_a_sirens_first_layer_is_no_fault_and_is_not_tuned_away():
    torch.manual_seed(0)
    model, points = Siren(), 2 * torch.rand(64, 2) - 1
    model.layers[0].weight.data *= 100  # as for sound
    before = model(points)
    reading = critlab.tune(model, points, probes=2)
    assert (reading.verdict.phase, reading.verdict.health) == ("chaotic", "healthy")
    assert torch.equal(model(points), before)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def test_a_pre_norm_stream_stays_critical_however_much_it_grows():
    torch.manual_seed(0)
    blocks = [Residual(nn.LayerNorm(64), nn.Linear(64, 64, bias=False)) for _ in range(8)]
    for block in blocks:
        block[1].weight.data *= 10
    reading = critlab.probe(nn.Sequential(*blocks), torch.randn(64, 64), probes=2)
    assert reading.gain[-1] > 100
    assert (reading.verdict.phase, reading.verdict.health) == ("critical", "healthy")


def test_a_branch_that_starts_at_zero_is_no_fault():
    torch.manual_seed(0)
    blocks = [Residual(nn.Linear(49, 49), nn.BatchNorm1d(49), nn.ReLU()) for _ in range(4)]
    for block in blocks:
        nn.init.zeros_(block[1].weight)
    assert found(verdict_on(nn.Sequential(*blocks, nn.Linear(49, 10)), images()[0])) == []


@pytest.mark.parametrize(("index", "layer"), [(0, "0:Linear"), (2, "2:Linear"), (6, None)])
def test_a_nan_weight_is_located(index, layer):
    model = mlp(3)
    model[index].weight.data[0, 0] = torch.nan
    verdict = verdict_on(model, images()[0])
    assert (verdict.health, found(verdict)) == ("failing", ["not_finite"])
    assert verdict.findings[0].layer == layer


def test_a_dummy_batch_is_called_that_and_not_a_dead_network():
    assert found(verdict_on(mlp(3), torch.zeros(64, 49))) == ["equal_inputs"]


def test_zero_embeddings_under_a_zero_head():
    model = nn.Sequential(nn.Embedding(9, 8), Residual(nn.Linear(8, 8)), nn.Linear(8, 9))
    for weight in model.parameters():
        nn.init.zeros_(weight)
    verdict = verdict_on(model, torch.randint(9, (16, 5)))
    assert (verdict.health, found(verdict)) == ("failing", ["zero_weights"])


def test_learning_overrules_a_doubtful_start_however_often_it_is_probed():
    accounts = []
    for every in (50, 400):
        model = mlp(9)
        session = trained(model, *images(), Adam(model.parameters(), 3e-3), 400, every)
        assert health_at(session, session.snapshots[0]) == "doubtful"
        accounts.append((session.verdict, progress(session, session.snapshots[-1])))
    assert accounts[0] == accounts[1]
    assert (accounts[0][0].health, accounts[0][1] > 0.4) == ("healthy", True)


def test_a_plateau_of_a_model_that_was_good_already_is_no_stall():
    (x, y), model = images(), mlp(2)
    targets = nn.functional.one_hot(y).float()  # so that no accuracy is reported
    trained(model, x, targets, Adam(model.parameters(), 1e-2))
    assert found(trained(model, x, targets, Adam(model.parameters(), 1e-9)).verdict) == []
    fresh = mlp(2)
    assert "stalled" in found(trained(fresh, x, targets, Adam(fresh.parameters(), 1e-9)).verdict)


def test_a_trained_model_whose_units_saturate_is_healthy():
    model = mlp(2, nn.Tanh)
    session = trained(model, *images(), Adam(model.parameters(), 0.05), steps=600)
    assert max(session.snapshots[-1].saturated) > 0.8 and session.snapshots[-1].accuracy > 0.6
    assert (session.verdict.health, verdict_on(model, images()[0]).health) == ("healthy",) * 2


@pytest.mark.parametrize("seed", range(3))
def test_narrow_outputs_and_bottlenecks_are_by_design(seed):
    torch.manual_seed(seed)
    widths = [49, 64, 12, 3, 12, 64, 49]
    coder = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    for model in (
        nn.Linear(49, 1),
        nn.Sequential(nn.Linear(49, 1), nn.Sigmoid()),
        nn.Sequential(*coder[:-1]),
    ):
        assert verdict_on(model, images()[0]).health == "healthy"


def test_a_softmax_over_one_value():
    verdict = verdict_on(
        nn.Sequential(nn.Linear(49, 8), nn.ReLU(), nn.Linear(8, 1), nn.Softmax(1)), images()[0]
    )
    assert (verdict.health, found(verdict)) == ("failing", ["output_activation"])


def test_memorising_shuffled_labels_is_not_learning(tmp_path):
    random = np.random.default_rng(0)
    np.savez(
        tmp_path / "data.npz",
        x=random.standard_normal((1500, 20)),
        y=random.integers(10, size=1500),
    )
    session = critlab.run(
        data=str(tmp_path / "data.npz"),
        depth=2,
        epochs=40,
        probes=1,
        probe_every=400,
        progress=False,
    )
    assert (session.verdict.health, found(session.verdict)) == ("failing", ["stalled"])
    assert "although the training loss has fallen" in session.verdict.findings[0].evidence


def test_a_fall_from_a_spike_to_chance_is_not_learning():
    x, y = images()
    model = mlp(3)
    targets = nn.functional.one_hot(y).float()  # so that no accuracy is reported
    session = trained(model, x, targets, Adam(model.parameters(), 1.0), every=10)
    assert session.snapshots[1].train_loss > 10 * session.snapshots[-1].train_loss
    assert progress(session, session.snapshots[-1]) <= 0
    assert (session.verdict.health, found(session.verdict)[0]) == ("failing", "rate_too_high")
    assert all(health_at(session, s) == judge(session, s).health for s in session.snapshots)
    assert 0 < session.verdict.findings[0].step <= 100


@pytest.mark.parametrize("name", ["stack", "lenet", "relu50", "deep1000"])
def test_the_shipped_runs_are_healthy_throughout(name):
    session = critlab.load(name)
    assert {health_at(session, snapshot) for snapshot in session.snapshots} == {"healthy"}


def test_format_1_gets_the_findings_that_its_figures_support(tmp_path):
    session = critlab.load(shutil.copy(ROOT / "tests/fixtures/format1_ordered.json", tmp_path))
    assert (session.verdict.health, found(session.verdict)) == ("failing", ["vanishing", "stalled"])
    assert "--init isometric" in session.verdict.findings[0].command
    assert session.verdict.findings[0].evidence.startswith("At the start, the net gain falls")


def test_the_page_of_findings_is_what_the_rules_give():
    assert all(rule.meaning and rule.limits for rule in RULES.values())
    assert (ROOT / "docs" / "findings.md").read_text(encoding="utf-8") == findings.page()


def test_a_part_of_the_benchmark():
    known, pairs = outcomes(), []
    for case in [case for case in cases() if case.name in known][::19]:
        reading = critlab.probe(case.build(), case.inputs(32), probes=1)
        pairs.append((known[case.name].outcome, reading.verdict.health))
    rates = shares(pairs)
    assert rates["trains"]["healthy"] >= 0.85 and rates["trains"]["failing"] <= 0.05
    assert rates["fails"]["failing"] >= 0.8 and rates["fails"]["healthy"] <= 0.1


@pytest.mark.parametrize(("norm", "health"), [("none", "healthy"), ("layer", "failing")])
def test_noise_gets_the_health_that_real_data_does(norm, health):
    network = {"arch": "mlp", "depth": 60, "width": 256, "norm": norm, "probes": 1, "epochs": 0}
    for data in ("noise", "fashion"):
        session = critlab.run(**network, data=data, n_test=64, progress=False)
        assert session.verdict.health == health


@pytest.mark.parametrize("has_weights", [False, True])
def test_a_path_beside_dead_layers_helps_only_if_it_can_learn(has_weights):
    class Beside(nn.Module):
        def __init__(self):
            super().__init__()
            self.deep = mlp(40)
            self.side = nn.Linear(10, 10) if has_weights else nn.Identity()

        def forward(self, x):
            return self.deep(x) + self.side(x[:, 20:30])

    model, (x, y) = Beside(), images()
    assert (verdict_on(model, x).health != "failing") == has_weights
    session = trained(model, x, y, Adam(model.parameters(), 1e-2), steps=100)
    assert (session.snapshots[-1].accuracy > 0.35) == has_weights


def test_a_residual_network_of_nothing_but_zeros_is_in_doubt():
    class Block(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    blocks = (Block(nn.Linear(49, 49), nn.ReLU(), nn.Linear(49, 49)) for _ in range(3))
    model = nn.Sequential(*blocks, nn.Linear(49, 10))
    for weight in model.parameters():
        nn.init.zeros_(weight)
    x, y = images()
    assert found(verdict_on(model, x)) == ["zero_weights"]
    trained(model, x, y, Adam(model.parameters()), steps=20)
    assert not any(block[0].weight.any() or block[2].weight.any() for block in model[:-1])
