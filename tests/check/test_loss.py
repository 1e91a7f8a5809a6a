"""What only the loss and the optimiser show."""

import functools

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import critlab
from tests.check.networks import BINARY, LABELS, VALUES, X, checked, mlp, problems

ONE_HOT = F.one_hot(LABELS).float()
CE, BCE, MSE = F.cross_entropy, F.binary_cross_entropy_with_logits, F.mse_loss
SMOOTHED = functools.partial(CE, label_smoothing=0.1)


def log_of_probabilities(output, target):
    return F.nll_loss(output.clamp(1e-7, 1).log(), target)


def gaussian(output, target):
    return F.gaussian_nll_loss(output[:, :1], target, output[:, 1:].exp())


@pytest.mark.parametrize(
    ("last", "outputs", "y", "loss", "code", "words"),
    [
        (nn.Softmax(1), 5, LABELS, CE, "output_activation", "cannot fall below 0.905"),
        (nn.Softmax(1), 5, ONE_HOT, SMOOTHED, "output_activation", "applies its own"),
        (nn.Softmax(0), 5, LABELS, CE, "output_activation", "over axis 0"),
        (nn.Softmax(0), 5, LABELS, log_of_probabilities, "output_activation", "over axis 0"),
        (nn.ReLU(inplace=True), 5, LABELS, CE, "output_activation", "is off for"),
        (nn.Sigmoid(), 1, BINARY, BCE, "output_activation", "applies its own"),
        (nn.ReLU(), 1, VALUES, MSE, "output_activation", "cannot reach"),
        (nn.Identity(), 5, LABELS, F.nll_loss, "loss_mismatch", "log-probabilities"),
        (nn.Identity(), 5, LABELS, log_of_probabilities, "loss_mismatch", "takes probabilities"),
        (nn.Identity(), 1, VALUES[:, 0], MSE, "target_shape", "every sample's target"),
        (nn.Flatten(0), 1, VALUES, F.l1_loss, "target_shape", "every sample's target"),
        (nn.Identity(), 1, 5e4 * VALUES + 2e5, MSE, "target_scale", "run from"),
        (nn.Identity(), 1, 1e-4 * VALUES, MSE, "target_scale", "run from"),
        (nn.Identity(), 1, 2 * BINARY - 1, BCE, "target_scale", "no minimum"),
    ],
)
def test_a_mistake_is_named_and_its_remedy_helps(last, outputs, y, loss, code, words):
    reading = checked(mlp(last, outputs=outputs), y, loss)
    first = reading.verdict.findings[0]
    assert (first.code, reading.verdict.health != "healthy") == (code, True)
    assert words in first.evidence
    (tried,) = reading.check.remedies
    assert (tried.code, tried.helped) == (code, True)


@pytest.mark.parametrize(
    ("last", "outputs", "y", "loss"),
    [
        (nn.Identity(), 5, LABELS, SMOOTHED),
        (nn.Identity(), 5, ONE_HOT, CE),
        (nn.Identity(), 5, ONE_HOT, BCE),
        (nn.Identity(), 5, LABELS, nn.CrossEntropyLoss(torch.rand(5) + 0.5, reduction="sum")),
        (nn.Identity(), 5, LABELS, F.multi_margin_loss),
        (nn.LogSoftmax(1), 5, LABELS, F.nll_loss),
        (nn.LogSoftmax(1), 5, LABELS, CE),
        (nn.LogSoftmax(1), 5, ONE_HOT, functools.partial(F.kl_div, reduction="batchmean")),
        (nn.Softmax(1), 5, LABELS, log_of_probabilities),
        (nn.Softmax(1), 5, ONE_HOT, MSE),
        (nn.Sigmoid(), 1, BINARY, F.binary_cross_entropy),
        (nn.Identity(), 1, (VALUES > 2).float(), BCE),
        (nn.Identity(), 1, 2 * BINARY - 1, F.soft_margin_loss),
        (nn.Identity(), 1, VALUES[:, 0], lambda output, y: MSE(output.squeeze(1), y)),
        (nn.Identity(), 2, VALUES, gaussian),
        (nn.Identity(), 1, (VALUES + 3).square().round(), F.poisson_nll_loss),
        (nn.Identity(), 12, X, lambda output, y: -F.cosine_similarity(output, y).mean()),
        (nn.Tanh(), 1, VALUES.tanh(), F.smooth_l1_loss),
    ],
)
def test_a_sound_loss_is_left_alone(last, outputs, y, loss):
    assert problems(checked(mlp(last, outputs=outputs), y, loss)) == {}


def test_without_its_softmax_the_copy_is_the_model_that_has_none():
    (tried,) = checked(mlp(nn.Softmax(1))).check.remedies
    plain = {trial.lr: trial.losses for trial in checked(mlp()).check.trials}
    assert tried.after.losses == plain[tried.after.lr]


def test_classes_along_the_second_axis():
    x, y = X.reshape(-1, 4, 12).mT, LABELS.reshape(-1, 4)

    def found(*last):
        model = nn.Sequential(nn.Conv1d(12, 32, 1), nn.ReLU(), nn.Conv1d(32, 5, 1), *last)
        return critlab.check(model, (x, y), CE, batch_size=16).verdict.findings

    assert found() == []
    assert "over axis 2, and the classes are along axis 1" in found(nn.Softmax(-1))[0].evidence


def test_one_target_for_several_outputs():
    assert "target_shape" in problems(checked(mlp(outputs=3), VALUES, MSE))


def test_two_mistakes_are_mended_one_on_top_of_the_other():
    reading = checked(mlp(outputs=1), 5e4 * VALUES[:, 0], MSE)
    assert [each.code for each in reading.check.remedies] == ["target_shape", "target_scale"]
    assert reading.check.remedies[-1].after.progress[-1] > 0.5


def test_sorted_labels():
    order = LABELS.argsort()
    batches = list(zip(X[order].split(32), LABELS[order].split(32), strict=True))
    assert "sorted_targets" in problems(critlab.check(mlp(), batches, CE))


def test_a_layer_that_is_never_called():
    model = mlp()
    model[0].spare = nn.Linear(2, 2)
    (finding,) = checked(model).verdict.findings
    assert (finding.code, finding.severity) == ("no_gradient", "warning")
    assert "0.spare.weight" in finding.evidence
    model[0].spare.requires_grad_(False)
    assert checked(model).verdict.findings == []


def test_a_loss_with_no_gradient():
    reading = checked(mlp(), loss=lambda output, y: (output.argmax(1) != y).float().mean())
    assert problems(reading) == {"no_gradient": "fault"}


def test_a_head_that_was_replaced_after_the_optimiser_was_made():
    optimizer = torch.optim.Adam((model := mlp()).parameters(), 3e-3)
    model[-1] = nn.Linear(32, 5)
    (finding,) = checked(model, optimizer=optimizer).verdict.findings
    assert finding.code == "not_optimised"
    assert "4.weight, 4.bias" in finding.evidence


def test_another_models_optimiser():
    reading = checked(mlp(), optimizer=torch.optim.Adam(mlp().parameters()))
    assert problems(reading) == {"not_optimised": "fault"}
    assert reading.check.remedies[0].helped


def test_one_nan_is_found_wherever_it_is():
    y = VALUES.clone()
    y[1900] = torch.nan
    batches = list(zip(X.split(64), y.split(64), strict=True))
    for data, size in (((X, y), 4), (batches, None)):
        reading = critlab.check(mlp(outputs=1), data, MSE, batch_size=size)
        assert problems(reading) == {"not_finite": "fault"}
    with pytest.raises(critlab.InputError, match="inputs hold NaN"):
        critlab.check(mlp(), (X + 0 * y, LABELS), CE)


@pytest.mark.parametrize("sign", [1, -1])
def test_targets_whose_mean_changes_sign_between_batches_have_a_baseline(sign):
    values = (VALUES - VALUES.mean()).split(256)
    shifted = [each + 0.2 * sign * (-1) ** index for index, each in enumerate(values)]
    batches = list(zip(X.split(256), shifted, strict=True))
    check = critlab.check(mlp(outputs=1), batches, F.mse_loss).check
    assert check.baseline == "constant" and check.suggested_lr
