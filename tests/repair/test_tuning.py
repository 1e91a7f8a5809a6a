"""The critical start, judged by a snapshot with other probes and inputs."""

import pytest

from critlab.activations import ACTIVATIONS
from critlab.config import make_config
from critlab.diagnose.verdict import judge
from critlab.runs.experiment import Experiment
from critlab.session.derived import net_gains

START = {"init": "critical", "epochs": 0, "n_train": 256, "n_test": 256, "probes": 8}
MLP = {"arch": "mlp", "width": 64, "depth": 20, "norm": "none"}


def tuned(*options):
    experiment = Experiment(make_config(START, *options))
    return experiment.describe(), experiment.snapshot()


@pytest.mark.parametrize("sigma_w2", [1e-6, 1e6])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_gain_stays_one_from_any_start(activation, sigma_w2):
    session, snapshot = tuned(MLP, {"activation": activation, "sigma_w2": sigma_w2})
    assert net_gains(session, snapshot) == pytest.approx([1] * 20, rel=0.3)
    assert (len(session.scales), session.notes) == (20, [])


@pytest.mark.parametrize(
    "options",
    [
        {"depth": 50, "grid": 7, "channels": 8, "norm": "none"},
        {"arch": "lenet", "norm": "none", "sigma_w2": 20},
        MLP | {"residual": 0.7, "sigma_w2": 1e-4},
        MLP | {"norm": "layer", "activation": "tanh", "sigma_b2": 0.1, "sigma_w2": 4},
    ],
)
def test_other_networks_are_made_critical(options):
    session, snapshot = tuned(options)
    assert net_gains(session, snapshot)[-1] == pytest.approx(1, rel=0.3)


@pytest.mark.parametrize("norm", ["none", "layer"])
def test_full_skips_get_branches_that_shrink_with_depth(norm):
    shallow, _ = tuned(MLP, {"residual": 1, "norm": norm, "depth": 5})
    session, snapshot = tuned(MLP, {"residual": 1, "norm": norm, "depth": 45})
    assert session.scales[1] == pytest.approx(shallow.scales[1] / 3, rel=0.1)
    assert judge(session, snapshot).phase == "critical"
    assert "full skip" in session.notes[0]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"norm": "layer", "activation": "tanh"}, "Scale cannot move chi in any layer"),
        ({"residual": 1.5}, "full skip"),
    ],
)
def test_no_repair_is_claimed_where_scale_cannot_help(options, reason):
    session, snapshot = tuned(MLP, options)
    assert judge(session, snapshot).phase == "chaotic"
    assert reason in session.notes[0]
    assert "no repair" in session.notes[-1]


@pytest.mark.parametrize(("activation", "sigma_w2", "epochs"), [("tanh", 6, 2), ("relu", 0.5, 5)])
def test_fifty_layers_learn_from_a_critical_start(activation, sigma_w2, epochs):
    options = MLP | {"depth": 50, "width": 128, "lr": 2e-4, "probe_inputs": 16, "init": "critical"}
    options |= {"activation": activation, "sigma_w2": sigma_w2, "epochs": epochs}
    experiment = Experiment(make_config(options))
    experiment.train(experiment.total_steps)
    assert experiment.snapshot().accuracy > 0.75
