"""The estimators against dense float64 Jacobians, and against the published first snapshot."""

import functools
from pathlib import Path

import numpy as np
import pytest
import torch

from critlab.config import make_config
from critlab.core.subject import CoreSubject
from critlab.diagnose.verdict import judge
from critlab.measure.maps import maps_of
from critlab.measure.snapshot import measure
from critlab.run.experiment import Experiment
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
    network, oracle = placed_network(device, shape, 4, **options)
    samples, x, _ = labelled(device, shape, 21, 4)
    snapshot = measure(CoreSubject(device, network, samples, 21), probes=200)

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
    network, _ = placed_network(device, shape, 4, **options)
    snapshots = []
    for seed in range(60):
        network.config = make_config({"seed": seed})
        snapshots.append(measure(CoreSubject(device, network, samples, 40), probes=4))
    spread = np.std([snapshot.chi for snapshot in snapshots], axis=0, ddof=1)
    assert np.mean([s.chi_error for s in snapshots], axis=0) == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize("classes", [3, 37])
def test_maps_show_the_rows_and_directions_of_the_jacobian(device, classes):
    network, oracle = placed_network(device, (5, 7, 1), classes, depth=2, channels=3)
    samples, x, _ = labelled(device, (5, 7, 1), 2, classes)
    jacobians, logits = CoreSubject(device, network, samples, 2).jacobians(0, 2)
    maps = maps_of(device.download(samples.x)[1], 2, logits[1], jacobians[1])

    def values(pictures):
        return np.frombuffer(pictures.data, np.int8).reshape(pictures.shape[0], -1) * (
            pictures.scale / 127
        )

    exact = dense_jacobians(oracle.logits, x)[1]
    assert maps.predicted == oracle.logits(x)[1].argmax()
    assert {maps.label, maps.predicted} <= set(maps.classes)
    assert_close(values(maps.sensitivity), exact[maps.classes], 0.005)
    stretches = np.linalg.norm(exact.numpy() @ values(maps.directions).T, axis=0)
    assert stretches == pytest.approx(torch.linalg.svdvals(exact)[: len(stretches)], rel=0.01)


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
