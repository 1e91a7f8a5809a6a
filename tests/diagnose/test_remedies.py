"""Each broken model names its cause first, and its remedy makes a healthy one that learns."""

import shlex

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam

import critlab
from critlab.cli.main import main
from tests.diagnose.training import accuracy, found, images, mlp, trained, verdict_on


def assert_mended(broken, mended, code, by=0.2):
    assert (found(broken.verdict)[0], broken.verdict.health) == (code, "failing")
    assert (found(mended.verdict), mended.verdict.health) == ([], "healthy")
    assert accuracy(mended) > accuracy(broken) + by


def with_sgd(model, x=None, rate=0.1, **options):
    inputs, labels = images()
    return trained(
        model, inputs if x is None else x, labels, SGD(model.parameters(), rate), **options
    )


def with_adam(model, rate=3e-3, **options):
    return trained(model, *images(), Adam(model.parameters(), rate), **options)


@pytest.mark.parametrize("norm", [nn.Identity(), nn.BatchNorm1d(49), nn.LayerNorm(49)], ids=str)
def test_a_norm_on_the_input_does_not_hide_a_vanishing_gain(norm):
    broken, mended = (nn.Sequential(norm, *mlp(14, nn.Tanh)) for _ in range(2))
    start = verdict_on(broken, images()[0])
    assert (start.phase, found(start)) == ("ordered", ["vanishing"])
    assert start.findings[0].command == "critlab.tune(model, inputs)"
    critlab.tune(mended, images()[0][:128], probes=2)
    assert_mended(with_sgd(broken, rate=0.02), with_sgd(mended, rate=0.02), "vanishing")


def test_a_norm_on_the_input_does_not_hide_an_exploding_one():
    model = nn.Sequential(nn.LayerNorm(49), *mlp(1))
    model[1].weight.data *= 1e4
    verdict = verdict_on(model, images()[0])
    assert (verdict.phase, found(verdict)) == ("chaotic", ["exploding"])


def test_chaos():
    broken, mended = mlp(16, nn.Tanh), mlp(16, nn.Tanh)
    for linear in (*broken[:-1:2], *mended[:-1:2]):
        nn.init.normal_(linear.weight, std=0.6)
    critlab.tune(mended, images()[0][:128], probes=2)
    before, after = with_adam(broken, 1e-3), with_adam(mended, 1e-3)
    assert found(before.verdict)[:2] == ["exploding", "inputs_scatter"]
    assert_mended(before, after, "exploding")


def test_a_rate_that_kills_the_units():
    broken = with_adam(mlp(4), 1.0)
    assert_mended(broken, with_adam(mlp(4)), "rate_too_high")
    assert {"dead_units", "stalled"} <= set(found(broken.verdict))


def test_a_rate_that_moves_nothing():
    assert_mended(with_adam(mlp(2), 1e-8), with_adam(mlp(2)), "rate_too_low")


def test_pixels_from_0_to_255():
    pixels = images()[0] * 90 + 70
    assert found(verdict_on(mlp(2), pixels)) == ["input_scale"]
    assert_mended(with_sgd(mlp(2), pixels), with_sgd(mlp(2)), "input_scale")


def test_zero_weights_are_a_fault_only_where_training_cannot_leave_them():
    both, first, under_relu = mlp(1, nn.Sigmoid), mlp(1, nn.Sigmoid), mlp(1)
    for weight in (*both.parameters(), *first[0].parameters(), *under_relu[0].parameters()):
        nn.init.zeros_(weight)
    nn.init.normal_(first[-1].weight)
    for model, health in ((both, "failing"), (under_relu, "failing"), (first, "healthy")):
        verdict = verdict_on(model, images()[0])
        assert (found(verdict), verdict.health) == (["zero_weights"], health)
    assert accuracy(with_sgd(both)) < 0.3
    assert_mended(with_sgd(under_relu), with_sgd(first), "zero_weights")


def test_equal_weights():
    broken = mlp(3, nn.Tanh)
    for linear in broken[::2]:
        nn.init.constant_(linear.weight, 0.05)
        nn.init.zeros_(linear.bias)
    assert found(verdict_on(broken, images()[0])) == ["equal_weights"]
    assert accuracy(with_sgd(mlp(3, nn.Tanh))) > accuracy(with_sgd(broken)) + 0.2


@pytest.mark.parametrize(("activation", "code"), [(nn.ReLU, "dead_units"), (nn.Tanh, "saturation")])
def test_a_very_negative_bias(activation, code):
    broken = mlp(3, activation)
    broken[2].bias.data -= 20
    assert verdict_on(broken, images()[0]).findings[0].layer == "2:Linear"
    assert_mended(with_adam(broken), with_adam(mlp(3, activation)), code)


def test_a_final_softmax_is_noted():
    broken = nn.Sequential(*mlp(2), nn.Softmax(1))
    verdict = verdict_on(broken, images()[0])
    assert (found(verdict), verdict.health) == (["output_activation"], "healthy")
    assert_mended(
        with_sgd(broken, rate=0.02), with_sgd(mlp(2), rate=0.02, steps=400), "output_activation"
    )


def regression(relu_on_output=False, scale=1.0):
    torch.manual_seed(0)
    x = torch.randn(2000, 10)
    model = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 1))
    if relu_on_output:
        model.append(nn.ReLU())[2].bias.data -= 3
    y = x[:, :1].abs() * scale
    return trained(model, x, y, SGD(model.parameters(), 0.05), loss=nn.functional.mse_loss)


@pytest.mark.parametrize(
    ("mistake", "codes", "advice"),
    [
        ({"relu_on_output": True}, ["output_activation", "stalled"], "Remove the last relu"),
        ({"scale": 1e4}, ["rate_too_high", "not_finite"], "Standardise the targets"),
    ],
)
def test_regression(mistake, codes, advice):
    broken, mended = regression(**mistake), regression()
    assert (found(broken.verdict), broken.verdict.health) == (codes, "failing")
    assert advice in broken.verdict.findings[0].remedy
    assert (found(mended.verdict), mended.verdict.health) == ([], "healthy")
    assert mended.snapshots[-1].last_loss < mended.first_loss / 5


class Detaching(nn.Module):
    def __init__(self, cut):
        super().__init__()
        self.cut, self.encoder, self.top = cut, mlp(2)[:-1], nn.Sequential(*mlp(2)[2:])

    def forward(self, x):
        features = self.encoder(x)
        return self.top(features.detach() if self.cut else features)


def test_a_detach_is_located_and_is_no_fault_after_frozen_layers():
    broken = Detaching(cut=True)
    (finding,) = verdict_on(broken, images()[0]).findings
    assert (finding.code, finding.severity) == ("cut_gradient", "fault")
    assert "between encoder.2 and top.0" in finding.evidence
    assert accuracy(with_sgd(Detaching(cut=False))) > accuracy(with_sgd(broken)) + 0.1
    broken.encoder.requires_grad_(False)
    assert verdict_on(broken, images()[0]).health == "healthy"


class Encoder(nn.Module):
    def __init__(self, batch_first=True, sharpness=1):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Linear(7, 16), nn.Linear(16, 10)
        self.places = nn.Parameter(torch.randn(8, 16))
        layers = (nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=batch_first) for _ in "ab")
        self.blocks = nn.Sequential(*layers)
        for block in self.blocks:
            block.self_attn.in_proj_weight.data[:32] *= sharpness

    def forward(self, x):
        rows = nn.functional.pad(x.unflatten(1, (7, 7)), (0, 0, 1, 0))  # an empty first token
        return self.head(self.blocks(self.embed(rows) + self.places)[:, 0])


def test_transformers():
    sound = with_adam(Encoder())
    across_samples = with_adam(Encoder(batch_first=False))
    assert found(across_samples.verdict) == ["samples_mix", "stalled"]
    assert "batch_first=True" in across_samples.verdict.findings[0].remedy
    assert_mended(across_samples, sound, "samples_mix")
    hard = Encoder(sharpness=100)
    assert found(verdict_on(hard, images()[0]))[0] == "attention_logits"
    assert accuracy(sound) > accuracy(with_adam(hard)) + 0.04


SMALL = "--arch mlp --width 64 --grid 7 --n-train 8000 --n-test 500 --epochs 4 --probes 2"


def run(words, out):
    main([*words, "--batch", "--out", str(out)])
    return critlab.load(out)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--norm none --depth 30 --sigma-w2 0.5", "vanishing"),
        ("--norm none --depth 20 --activation sigmoid", "vanishing"),
        ("--norm none --depth 24 --activation tanh --sigma-w2 20", "exploding"),
        ("--norm none --depth 80 --residual 2", "exploding"),
        ("--norm none --depth 40 --sigma-w2 400", "exploding"),
        ("--norm layer --depth 40 --sigma-b2 4", "vanishing"),
        ("--norm layer --depth 80 --width 32", "inputs_merge"),
        ("--norm none --depth 3 --sigma-w2 0", "zero_weights"),
        ("--norm none --depth 4 --lr 3", "rate_too_high"),
        ("--norm none --depth 4 --optimizer sgd --lr 1000", "rate_too_high"),
        ("--norm none --depth 2 --lr 1e-9", "rate_too_low"),
        ("--norm none --depth 4 --weight-decay 100", "decay_too_high"),
        ("--norm none --depth 4 --lr 3 --weight-decay 0.1", "rate_too_high"),
        ("--norm none --depth 6 --width 1", "dead_units"),
    ],
)
def test_the_command_of_a_built_in_run_mends_it(options, code, tmp_path):
    broken = run(shlex.split(f"{SMALL} {options}"), tmp_path / "broken.json")
    mended = run(shlex.split(broken.verdict.findings[0].command)[1:], tmp_path / "mended.json")
    assert (found(broken.verdict)[0], broken.verdict.health) == (code, "failing")
    assert mended.verdict.health == "healthy"
    assert accuracy(mended) > max(0.6, (accuracy(broken) or 0) + 0.2)


def with_dropout(rate):
    parts = [part for layer in mlp(3) for part in (layer, nn.Dropout(rate))]
    return nn.Sequential(*(part for index, part in enumerate(parts[:-1]) if index % 4 != 1))


def test_a_share_to_keep_given_as_a_dropout_rate():
    broken, mended = (with_adam(with_dropout(rate), rate=1e-3) for rate in (0.9, 0.1))
    assert (broken.structure.undropped, mended.structure.undropped) == (0.001, 0.729)
    assert_mended(broken, mended, "heavy_dropout")
    assert verdict_on(with_dropout(0.9).eval(), images()[0]).health == "healthy"


def test_a_few_tiny_layers_are_only_doubtful_since_adam_regrows_them():
    model = mlp(3)
    for linear in model[::2]:
        nn.init.normal_(linear.weight, std=1e-3)
        nn.init.zeros_(linear.bias)
    verdict = verdict_on(model, images()[0])
    assert verdict.net_gain < 1e-13
    assert (found(verdict), verdict.health) == (["vanishing"], "doubtful")
    assert accuracy(with_adam(model, rate=1e-2)) > 0.5
