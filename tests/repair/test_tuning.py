"""The critical start, judged by a snapshot with other probes and inputs."""

import pytest
import torch
from torch import nn

import critlab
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


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def stack(depth, activation, sigma_w2):
    model = nn.Sequential()
    for _ in range(depth):
        model.extend([nn.Linear(48, 48, bias=False), activation()])
        nn.init.normal_(model[-2].weight, std=(sigma_w2 / 48) ** 0.5)
    return model


def tuned_model(model):
    """The forward passes that `tune` took, and the result's gain by PyTorch's own jvp."""
    inputs, passes = torch.randn(128, 48), []
    model.register_forward_pre_hook(lambda *_: passes.append(None))
    critlab.tune(nn.Sequential(model, nn.Linear(48, 3)), inputs, "scale", probes=1)
    count, inputs = len(passes), inputs.repeat(16, 1)
    _, tangents = torch.func.jvp(model, (inputs,), (torch.randn_like(inputs),))
    return count, tangents.square().mean().item()


@pytest.mark.parametrize("sigma_w2", [1e-6, 1e6])
@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU, nn.GELU, nn.SELU])
def test_layers_that_are_tuned_together_get_a_gain_of_one_from_any_start(activation, sigma_w2):
    assert tuned_model(stack(20, activation, sigma_w2))[1] == pytest.approx(1, rel=0.3)


@pytest.mark.parametrize(
    ("make", "gain"),
    [
        (lambda depth: stack(depth, nn.Tanh, 6), 1),
        (lambda depth: stack(depth, nn.ReLU, 1e6), 1),
        (lambda depth: nn.Sequential(*(Residual(*stack(1, nn.Tanh, 1)) for _ in range(depth))), 2),
    ],
    ids=["chaos", "overflow", "skips"],
)
def test_eight_times_the_depth_takes_under_twice_the_passes(make, gain):
    (shallow, _), (deep, reached) = tuned_model(make(8)), tuned_model(make(64))
    assert deep < 2 * shallow
    assert reached == pytest.approx(gain, rel=0.3)


def test_a_branch_beside_a_projection_is_shrunk_and_a_plain_compound_layer_is_not():
    class Projected(nn.Module):
        def __init__(self):
            super().__init__()
            self.branch, self.shortcut = stack(2, nn.Tanh, 4)[:-1], nn.Linear(48, 48)
            nn.init.orthogonal_(self.shortcut.weight)

        def forward(self, x):
            return self.shortcut(x) + self.branch(x)

    model = nn.Sequential(Projected(), stack(3, nn.ReLU, 1), Residual(*stack(1, nn.Tanh, 1)))
    reading = critlab.tune(model, torch.randn(128, 48), "scale", layers=["0", "1", "2"], probes=8)
    growth = 2 ** (1 / 3)
    assert reading.gain == pytest.approx([growth, 1, growth], rel=0.1)


def test_norms_deep_in_chaos_are_still_seen_to_cancel_the_scale():
    model = stack(100, lambda: nn.Sequential(nn.BatchNorm1d(48), nn.Tanh()), 1)
    assert critlab.tune(model, torch.randn(32, 48), "scale", probes=1).scales == [1] * 100
