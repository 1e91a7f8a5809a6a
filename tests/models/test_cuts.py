"""Gradients that are cut, and derivatives that are not those of the forward pass."""

import pytest
import torch
from torch import nn

import critlab
from tests.models.dense import Model, linears, own_jacobians


def under(mode):
    return lambda branch, x: mode()(branch)(x)


def whole_numbers(h):
    return (64 * h).round().to(torch.int16).float() / 64


class Rounded(torch.autograd.Function):
    forward = staticmethod(lambda context, h: (64 * h).round() / 64)
    backward = staticmethod(lambda context, gradient: gradient)


def after(function):
    return lambda branch, x: function(branch(x))


def fine(h):
    return (64 * h).round() / 64


CUTS = {
    "no_grad": (under(torch.no_grad), "no_grad"),
    "inference": (under(torch.inference_mode), "no_grad"),
    "detach": (after(torch.detach), "detach"),
    "data": (after(lambda h: h.data), "detach"),
    "round": (after(fine), "rounding"),
    "floor in place": (after(lambda h: (256 * h).floor_() / 256), "rounding"),
    "int16": (after(whole_numbers), "rounding"),
    "long": (after(lambda h: (256 * h).long() / 256), "rounding"),
    "through": (after(lambda h: h + (fine(h) - h).detach()), "straight_through"),
    "through, apart": (after(lambda h: fine(h) - h.detach() + h), "straight_through"),
    "through, zero": (after(lambda h: fine(h).detach() + (h - h.detach())), "straight_through"),
    "function": (after(Rounded.apply), "straight_through"),
    "fake": (
        after(lambda h: torch.fake_quantize_per_tensor_affine(h, 1 / 64, 128, 0, 255)),
        "straight_through",
    ),
}


def residual(through):
    """Three blocks, each adding `through(branch, x)`."""
    torch.manual_seed(0)

    def block():
        branch = nn.Sequential(nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, 12))
        return Model(lambda model, x: x + 5 * through(model.branch, x), branch=branch)

    return nn.Sequential(block(), block(), block()), torch.randn(16, 12)


def real_gain():
    return (own_jacobians(*residual(after(lambda h: h))) ** 2).sum(1).mean()


def said(reading, code):
    return next((each for each in reading.verdict.findings if each.code == code), None)


@pytest.mark.parametrize("name", CUTS)
def test_a_branch_with_no_gradient_counts_in_the_gain_and_is_found(name):
    through, kind = CUTS[name]
    reading = critlab.probe(*residual(through), probes=64)
    assert reading.gain[-1] == pytest.approx(real_gain(), rel=0.1) and reading.gain[-1] > 4
    structure, finding = reading.session.structure, said(reading, "cut_gradient")
    assert [(cut.kind, cut.layer) for cut in structure.cuts] == [(kind, i) for i in range(3)]
    assert "between 0.branch.2 and 1.branch.0" in finding.evidence
    assert finding.severity == ("note" if kind == "straight_through" else "warning")
    assert structure.mismatch is None


def test_a_frozen_backbone_under_no_grad_is_measured_and_is_no_fault():
    backbone, x = nn.Sequential(nn.GRU(8, 8, 2, batch_first=True)), torch.randn(16, 2, 8)

    def wiring(model, x):
        with torch.set_grad_enabled(not model.training):
            features = model.backbone(x)[0]
        return model.top(features).tanh()

    model = Model(wiring, backbone=backbone, top=nn.Linear(8, 8))
    plain = critlab.probe(model, x, training=False)
    reading = critlab.probe(model, x)
    assert reading.gain == pytest.approx(plain.gain) and said(plain, "cut_gradient") is None
    assert said(reading, "cut_gradient").severity == "fault"
    backbone.requires_grad_(False)
    assert said(critlab.probe(model, x), "cut_gradient").severity == "note"


@pytest.mark.filterwarnings("ignore")
def test_a_model_with_quantised_kernels_has_the_gains_of_its_original():
    model, x = residual(after(lambda h: h))
    reading = critlab.probe(torch.ao.quantization.quantize_dynamic(model), x, probes=64)
    assert reading.gain[-1] == pytest.approx(real_gain(), rel=0.1)
    assert said(reading, "cut_gradient").severity == "note"


@pytest.mark.parametrize(
    "function",
    [lambda h: (h - h.amax(1, keepdim=True).detach()).exp(), lambda h: h - h.floor()],
    ids=["a maximum held constant", "a remainder"],
)
def test_what_only_looks_like_a_cut_is_none(function):
    model, x = residual(after(function))
    reading = critlab.probe(model, x, probes=64)
    assert (reading.session.structure.cuts, reading.session.structure.mismatch) == ([], None)
    nudge = 1e-6 * torch.eye(12).double()
    model, x = model[0].double(), x.double()
    differences = torch.stack([(model(x + each) - model(x - each)) / 2e-6 for each in nudge])
    assert reading.chi[0] == pytest.approx(differences.square().sum().item() / x.numel(), rel=0.05)


def between(function):
    def wiring(model, x):
        x = model.layers[0](x).tanh()
        return model.layers[2](function(model.layers[1](x))).tanh()

    return critlab.probe(Model(wiring, layers=linears(3)), torch.randn(8, 16))


def test_a_sign_passes_no_gradient_unless_it_is_passed_straight_through():
    reading = between(torch.sign)
    assert (reading.gain[1:], reading.verdict.findings[0].code) == ([0, 0], "cut_gradient")
    reading = between(lambda h: h + (h.sign() - h).detach())
    assert reading.chi[1] == pytest.approx(1 / 3, rel=0.2)
    assert said(reading, "cut_gradient").severity == "note"
    assert reading.session.structure.mismatch is None


def scaled(forward, backward):
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return forward * x

        @staticmethod
        def backward(context, gradient):
            return backward(gradient)

    return Scaled.apply


@pytest.mark.parametrize(
    ("function", "ratio"),
    [
        (scaled(3, lambda gradient: gradient), 9),
        (scaled(1, lambda gradient: -gradient), 1),
        (lambda h: h + scaled(2, lambda gradient: 2 * gradient.detach())(h), 9),
        (lambda h: h + torch.from_numpy(h.detach().numpy().copy()), 4),
    ],
    ids=["wrong backward", "reversed", "not twice differentiable", "through NumPy"],
)
def test_a_derivative_that_is_not_the_forward_passes_is_located(function, ratio):
    reading = between(function)
    assert reading.session.structure.mismatch.ratio == pytest.approx(ratio, rel=0.02)
    finding = said(reading, "wrong_derivative")
    assert (finding.layer, finding.severity) == ("layers.1", "warning")


def test_a_custom_function_with_the_right_backward_pass_is_measured():
    torch.manual_seed(0)
    custom = between(scaled(2, lambda gradient: 2 * gradient))
    torch.manual_seed(0)
    assert custom.gain == pytest.approx(between(lambda h: 2 * h).gain)
    assert custom.session.structure.mismatch is None


def deep(deviation, *parts):
    model = nn.Sequential()
    for _ in range(20):
        model.extend([nn.Linear(8, 8), *(part() for part in parts)])
        nn.init.normal_(model[-1 - len(parts)].weight, std=deviation)
    return model, torch.randn(8, 8)


def ties():
    """On a flat background every pooling is a tie, and with no bias every ReLU is at its kink."""
    convolutions = (nn.Conv2d(2, 2, 3, padding=1, bias=bias) for bias in (False, True))
    parts = (part for each in convolutions for part in (each, nn.ReLU(), nn.MaxPool2d(2)))
    return nn.Sequential(*parts), nn.functional.pad(torch.randn(4, 2, 2, 2), (7, 7, 7, 7))


@pytest.mark.parametrize(
    "make",
    [
        lambda: deep(0.01, nn.Tanh),
        lambda: deep(30, nn.Tanh),
        lambda: deep(3, nn.ReLU, nn.Dropout),
        lambda: deep(0.001, lambda: nn.BatchNorm1d(8), nn.ReLU),
        lambda: deep(0.5, lambda: Model(lambda _, h: h.bfloat16().float().relu())),
        lambda: deep(0.3, lambda: Model(lambda _, h: h + (300 * h).sin() / 300)),
        ties,
    ],
    ids=["ordered", "chaotic", "dropout", "batch statistics", "bfloat16", "ripples", "ties"],
)
def test_the_guard_raises_no_false_alarm(make):
    for seed in range(2):
        assert critlab.probe(*make(), probes=1, seed=seed).session.structure.mismatch is None
