"""The rules on chosen figures, and on real networks whose health is not in doubt."""

import pytest

from critlab.config import make_config
from critlab.diagnose.verdict import judge
from critlab.runs.experiment import Experiment
from critlab.session.records import Layer, Session, Snapshot


def judged(gains, surviving=None, q=1.0, accuracy=None, classes=10, n_out=100, **session):
    depth, ones = len(gains), [1.0] * len(gains)
    layers = [Layer(f"l{i}", n_out if i else 100, n_out) for i in range(depth)]
    snapshot = Snapshot(
        chi=ones, chi_error=ones, gain=gains, q=[q] * depth, q_input=1.0, accuracy=accuracy,
        participation=ones, probe_participation=ones, surviving=surviving or [30.0] * depth,
        singular_values=[],
    )  # fmt: skip
    names = [str(index) for index in range(classes)]
    return judge(
        Session(layers=layers, classes=names, **{"origin": "built_in"} | session), snapshot
    )


@pytest.mark.parametrize(
    ("gain", "phase", "near"),
    [(0, "ordered", False), (0.09, "ordered", True), (1, "critical", False), (11, "chaotic", True)],
)
def test_thresholds(gain, phase, near):
    verdict = judged([gain])
    assert (verdict.phase, verdict.near_threshold) == (phase, near)


def test_widening_and_an_arbitrary_scale_are_not_chaos():
    assert judged([16.0], n_out=1600).net_gain == 1
    assert judged([50.0], q=50, normalised=True).net_gain == 1
    assert judged([50.0], q=50).phase == "chaotic"


def test_growth_over_the_later_half_gives_the_crossing_depth():
    verdict = judged([1.0, 1.0, 1.5, 2.25])
    assert (verdict.growth, verdict.crossing_depth) == (1.5, 8)  # 2.25 · 1.5⁴ = 11.4


def test_missing_layers_are_left_out():
    assert judged([1.0, 1e30, None]).phase == "chaotic"
    assert judged([None, None]).phase is None
    assert judged([1.0, 1.0], q=1e-320, normalised=True).phase is None


@pytest.mark.parametrize(
    ("last", "accuracy", "classes", "rank"),
    [
        (20, 0.1, 10, "holds"),
        (10, 0.1, 10, "thins"),
        (5, 0.1, 10, "collapses"),  # random layers would leave 20
        (5, 0.9, 10, "thins"),
        (1.2, 0.9, 10, "collapses"),
        (1.2, 0.9, 2, "thins"),
    ],
)
def test_rank(last, accuracy, classes, rank):
    assert judged([1.0, 1.0], [33.0, last], accuracy=accuracy, classes=classes).rank == rank


def test_random_relu_layers_are_no_yardstick_for_a_users_model():
    assert judged([1.0, 1.0], [33.0, 5.0], origin="torch").rank == "thins"


MLP = {"arch": "mlp", "width": 128, "norm": "none"}


@pytest.mark.parametrize(
    ("options", "phase", "collapses"),
    [
        ({"depth": 1}, "critical", False),
        ({"depth": 40, "residual": 1, "channels": 8}, "critical", False),
        ({"depth": 20, "residual": 1, "norm": "none", "channels": 8}, "chaotic", False),
        ({"depth": 20, "norm": "none", "alpha": 0.5}, "ordered", False),
        ({"arch": "lenet", "grid": 14, "norm": "none"}, "critical", False),
        ({"arch": "lenet", "grid": 14, "norm": "none", "alpha": 10}, "chaotic", False),
        (MLP | {"depth": 20, "activation": "tanh", "sigma_w2": 6}, "chaotic", False),
        (MLP | {"depth": 20, "activation": "tanh", "sigma_w2": 0.5}, "ordered", False),
        (
            MLP | {"depth": 200, "activation": "linear", "sigma_w2": 1, "init": "orthogonal"},
            "critical",
            False,
        ),
        (MLP | {"depth": 200, "width": 32, "init": "critical"}, "critical", True),
        (MLP | {"activation": "tanh", "sigma_w2": 1, "epochs": 20}, "critical", False),
        (MLP | {"lr": 1, "epochs": 3, "optimizer": "momentum", "depth": 2}, "ordered", True),
    ],
)
def test_real_networks(options, phase, collapses):
    small = {"grid": 7, "epochs": 0, "n_train": 2048, "n_test": 256, "probe_inputs": 16}
    experiment = Experiment(make_config(small, options))
    experiment.train(experiment.total_steps)
    verdict = judge(experiment.describe(), experiment.snapshot())
    assert (verdict.phase, verdict.rank == "collapses") == (phase, collapses)
