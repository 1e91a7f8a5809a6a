"""The estimators against dense float64 Jacobians, and against the published first snapshot."""

import functools
from pathlib import Path

import numpy as np
import pytest
import torch

from critlab.config import make_config
from critlab.core.subject import CoreSubject
from critlab.diagnose.verdict import judge
from critlab.measure.snapshot import measure
from critlab.runs.experiment import Experiment
from tests.models.dense import assert_maps_show
from tests.nn.test_trainer import NETWORKS, labelled
from tests.oracle import assert_close, placed_network

FIXTURES = Path(__file__).parents[1] / "fixtures"


def dense_jacobians(function, x):
    one = torch.func.jacrev(lambda sample: function(sample[None])[0].flatten())
    return torch.func.vmap(one)(x).flatten(2).detach()


def participation(jacobians):
    gram = jacobians @ jacobians.mT
    return (gram.diagonal(dim1=1, dim2=2).sum(1) ** 2 / gram.square().sum((1, 2))).mean().item()


@pytest.mark.parametrize("name", ["odd stack", "residual", "mlp on images", "normalised lenet"])
def test_estimates_match_dense_jacobians(device, name):
    shape, options = NETWORKS[name]
    network, oracle = placed_network(device, shape, 4, probes=200, **options)
    samples, x, _ = labelled(device, shape, 21, 4)
    snapshot = measure(CoreSubject(device, network, samples, 21), seed=0)

    for index in range(oracle.depth):
        h = oracle.features(x, index).detach()
        own = dense_jacobians(functools.partial(oracle.block, index), h)
        chained = dense_jacobians(functools.partial(oracle.features, depth=index + 1), x)
        chi, gain = (j.square().sum((1, 2)).mean().item() / j.shape[2] for j in (own, chained))
        assert abs(snapshot.chi[index] - chi) < 4 * snapshot.chi_error[index] < 0.05 * chi
        assert snapshot.gain[index] == pytest.approx(gain, rel=0.04)
        assert snapshot.q[index] == pytest.approx(
            oracle.block(index, h).square().mean().item(), rel=1e-5
        )
        assert snapshot.participation[index] == pytest.approx(participation(own[:16]), rel=0.05)
        assert snapshot.surviving[index] == pytest.approx(participation(chained[:16]), rel=0.05)
    logit_jacobians = dense_jacobians(oracle.logits, x)
    assert_close(snapshot.singular_values, torch.linalg.svdvals(logit_jacobians).mean(0))
    assert snapshot.effective_rank == pytest.approx(participation(logit_jacobians), rel=1e-4)


def test_chi_error_is_the_spread_between_sets_of_probes(device):
    shape, options = NETWORKS["odd stack"]
    samples, _, _ = labelled(device, shape, 40, 4)
    network, _ = placed_network(device, shape, 4, probes=4, **options)
    snapshots = [measure(CoreSubject(device, network, samples, 40), seed) for seed in range(60)]
    spread = np.std([snapshot.chi for snapshot in snapshots], axis=0, ddof=1)
    assert np.mean([s.chi_error for s in snapshots], axis=0) == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize(
    ("shape", "classes"),
    # The Jacobian from vjps and from jvps, and Lanczos iteration on each of its sides.
    [((5, 7, 1), 3), ((5, 7, 1), 37), ((12, 12, 1), 1000), ((12, 12, 1), 130)],
)
def test_spectrum_and_maps_are_those_of_the_dense_jacobian(device, shape, classes):
    network, oracle = placed_network(device, shape, classes, depth=2, channels=3, probes=2)
    samples, x, _ = labelled(device, shape, 2, classes)
    snapshot = measure(CoreSubject(device, network, samples, 2), seed=0, mapped=[0, 2])
    exact = dense_jacobians(oracle.logits, x)
    spectrum = torch.linalg.svdvals(exact).mean(0)
    shown = 10 if min(exact.shape[1:]) > 128 else len(spectrum)
    assert snapshot.singular_values == pytest.approx(spectrum[:shown], rel=0.01, abs=1e-5)
    assert snapshot.effective_rank == pytest.approx(participation(exact), rel=0.1)
    assert_maps_show(snapshot.maps[1], exact[1].numpy(), oracle.logits(x)[1])
    assert 2 in snapshot.maps[1].classes


def measured(**options):
    experiment = Experiment(make_config({"epochs": 0, **options}))
    snapshot = experiment.snapshot()
    return snapshot, judge(experiment.describe(), snapshot)


def test_the_stack_starts_as_published():
    snapshot, verdict = measured(weights=FIXTURES / "stack_seed0.npz")
    assert snapshot.chi == pytest.approx([8.36, 0.970, 1.240, 1.000, 1.541], rel=0.015)
    assert snapshot.gain == pytest.approx([8.36, 8.36, 10.57, 10.65, 18.3], rel=0.015)
    assert snapshot.probe_participation == pytest.approx([37.1, 45.8, 45.8, 45.9, 45.7], rel=0.02)
    assert snapshot.participation == pytest.approx([161, 1022, 1018, 1044, 955], rel=0.06)
    assert snapshot.surviving == pytest.approx([162, 141, 124, 110, 96], rel=0.06)
    assert snapshot.singular_values[::9] == pytest.approx([1.863, 1.082], abs=1e-3)
    assert snapshot.accuracy == 0.1226
    assert (verdict.phase, verdict.rank) == ("critical", "holds")


@pytest.mark.parametrize(
    ("alpha", "kind", "phase"), [(100, "overflow", "chaotic"), (0.01, "underflow", "ordered")]
)
def test_leaving_float32_is_named_and_still_judged(alpha, kind, phase):
    snapshot, verdict = measured(preset="relu50", width=128, alpha=alpha, fan=False)
    layer = snapshot.range_fault.layer
    assert (snapshot.range_fault.kind, verdict.phase) == (kind, phase)
    assert 32 <= layer <= 39  # 100ⁿ reaches 1e76, and 0.01ⁿ reaches 1e-68
    assert snapshot.chi[:layer] == pytest.approx([alpha] * layer, rel=0.35)
    assert all(snapshot.surviving[:layer])
    assert set(snapshot.gain[layer:] + snapshot.q[layer + 1 :] + snapshot.singular_values) == {None}


def test_a_dead_network_reads_zero_not_missing():
    snapshot, verdict = measured(preset="relu50", width=32, depth=3, alpha=0, fan=False)
    assert snapshot.chi == snapshot.gain == snapshot.surviving == [0, 0, 0]
    assert (snapshot.range_fault, verdict.phase, verdict.rank) == (None, "ordered", "collapses")
