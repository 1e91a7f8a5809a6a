"""Forecasts and remedies, against what training then does."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import critlab
from critlab.diagnose.check.codes import CODES
from critlab.diagnose.check.progress import uses_inputs
from critlab.diagnose.remedies import AFRESH
from tests.check.networks import LABELS, VALUES, X, accuracy_after_training, checked, mlp, problems
from tests.test_docs import ROOT


def adam(model, lr):
    return torch.optim.Adam(model.parameters(), lr)


def momentum(model, lr):
    return torch.optim.SGD(model.parameters(), lr, momentum=0.9)


@pytest.mark.parametrize(
    ("make", "lr", "code"),
    [
        (adam, 1e-6, "rate_too_low"),
        (adam, 3e-3, None),
        (adam, 3, "rate_too_high"),
        (momentum, 1e-4, "rate_too_low"),
        (momentum, 0.03, None),
        (momentum, 10, "rate_too_high"),
    ],
)
def test_the_forecast_and_the_suggested_rate_hold_in_training(make, lr, code):
    model, other = mlp(), mlp()
    reading = checked(model, optimizer=make(model, lr))
    assert problems(reading) == ({code: "fault"} if code else {})
    low, high = reading.lr_range
    assert low <= reading.suggested_lr <= high
    assert (low <= lr <= high) == (code is None)
    accuracy = accuracy_after_training(model, make(model, lr))
    assert accuracy < 0.5 if code else accuracy > 0.9
    assert accuracy_after_training(other, make(other, reading.suggested_lr)) > 0.9


def test_a_trial_is_plain_training():
    model = mlp()
    batches = list(zip(X.split(64), LABELS.split(64), strict=True))
    optimizer = momentum(model, 0.01)
    reading = critlab.check(model, batches, F.cross_entropy, optimizer)
    (own,) = (trial for trial in reading.check.trials if trial.lr == 0.01)
    losses = []
    for x, y in batches[:16]:
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(x), y)).backward()
        optimizer.step()
        losses.append(loss.item())
    assert own.losses[:16] == pytest.approx(losses, rel=1e-6)


def test_a_low_rate_is_enough_for_a_long_run():
    (finding,) = checked(mlp(), lr=1e-5).verdict.findings
    assert (finding.code, "`total_steps`" in finding.remedy) == ("rate_too_low", True)
    assert problems(checked(mlp(), lr=1e-5, total_steps=100_000)) == {}


def test_a_rate_of_zero_is_too_low():
    assert problems(checked(mlp(), lr=0)) == {"rate_too_low": "fault"}


def test_a_bad_start_gets_the_remedy_that_was_tried():
    model = mlp(depth=16)
    reading = checked(model)
    assert problems(reading)["vanishing"] == "fault"
    assert reading.verdict.findings[0].command == "critlab.tune(model, inputs)"
    (tried,) = reading.check.remedies
    assert tried.helped
    assert tried.before.progress[-1] < 0.03 < 0.15 <= tried.after.progress[-1]
    assert reading.suggested_lr is None
    untuned = mlp(depth=16)
    assert accuracy_after_training(untuned, adam(untuned, 3e-3), 100) < 0.4
    critlab.tune(model, X[:256])
    assert accuracy_after_training(model, adam(model, tried.suggested_lr), 100) > 0.8


def test_learning_overrules_a_failing_start():
    model = mlp(depth=3)
    with torch.no_grad():
        for layer in model[:-1:2]:
            layer.weight *= 3e-5
            layer.bias.zero_()
    assert critlab.probe(model, X[:256]).verdict.health == "failing"
    assert checked(model, lr=1e-2).verdict.health == "healthy"
    assert accuracy_after_training(model, adam(model, 1e-2)) > 0.8


def test_not_learning_overrules_a_healthy_start():
    assert critlab.probe(mlp(), X[:256]).verdict.health == "healthy"
    x = torch.randn(8192, 12)
    reading = critlab.check(mlp(), (x, torch.randint(5, (8192,))), F.cross_entropy)
    assert problems(reading) == {"stalled": "fault"}
    assert reading.lr_range is None


def test_a_short_trial_cannot_fail_a_long_run_from_a_healthy_start():
    data = torch.randn(8192, 12), torch.randint(5, (8192,))
    reading = critlab.check(mlp(), data, F.cross_entropy, total_steps=100_000)
    assert problems(reading) == {"stalled": "warning"}


def test_learning_is_seen_where_the_loss_hardly_falls():
    """Nine tenths of the targets' variance is noise, or the loss has a large constant term."""
    noisy = VALUES + 3.5 * torch.randn(len(VALUES), 1)
    for y, loss in ((noisy, F.mse_loss), (VALUES, lambda output, y: F.mse_loss(output, y) + 100)):
        reading = checked(mlp(outputs=1), y, loss)
        assert reading.verdict.health != "failing"
        assert reading.lr_range


@pytest.mark.parametrize(("growth", "found"), [(0, 0), (0.002, 1)])
def test_chance_and_a_head_start_are_not_taken_for_learning(growth, found):
    random = np.random.default_rng(0)
    losses = 1 + 0.2 * random.random((200, 64))
    mixed = losses * (1.1 + growth * np.arange(64) + 0.01 * random.standard_normal(losses.shape))
    share = np.mean([uses_inputs(*pair) for pair in zip(losses, mixed, strict=True)])
    assert share == pytest.approx(found, abs=0.02)


def test_a_clipped_trial_is_clipped_training():
    model, batch = mlp(), (X[:64], LABELS[:64])
    optimizer = momentum(model, 0.1)
    reading = critlab.check(model, [batch], F.cross_entropy, optimizer, max_grad_norm=0.01)
    (own,) = (trial for trial in reading.check.trials if trial.lr == 0.1)
    for expected in own.losses[:4]:
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(batch[0]), batch[1])).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step()
        assert loss.item() == pytest.approx(expected, rel=1e-6)


def test_raw_inputs_are_tried_standardised():
    raw, model = (X + 3) * torch.logspace(0, 4, 12), mlp()
    reading = critlab.check(model, (raw, LABELS), F.cross_entropy, momentum(model, 0.03))
    assert (reading.verdict.health, reading.verdict.findings[0].code) == ("failing", "input_scale")
    (tried,) = reading.check.remedies
    assert (tried.code, tried.helped) == ("input_scale", True)
    assert accuracy_after_training(model, momentum(model, tried.suggested_lr), 100) > 0.8


def test_a_trained_model_is_judged_against_itself():
    model = mlp()
    accuracy_after_training(model, adam(model, 1e-2))
    gentle, rough = checked(model, lr=1e-4), checked(model, lr=1)
    assert (gentle.check.baseline, gentle.verdict.health) == ("trained", "healthy")
    assert "rate_too_high" in problems(rough)


def warming(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step / 100))


def sharp_start():
    """Its first gradients are large, and a plain step at a good rate overshoots."""
    model = mlp(depth=3)
    with torch.no_grad():
        for layer in model[::2]:
            layer.weight *= 6
    return model


def test_a_warm_up_is_asked_for_only_where_it_helps():
    model = sharp_start()
    reading = checked(model, optimizer=momentum(model, 0.1))
    assert reading.needs_warmup
    assert "warm-up" in reading.verdict.findings[0].remedy
    assert accuracy_after_training(model, momentum(model, 0.1)) < 0.5
    model = sharp_start()
    assert accuracy_after_training(model, momentum(model, 0.1), warm_up=100) > 0.8
    assert not checked(mlp()).needs_warmup

    optimizer = momentum(model := sharp_start(), 0.1)
    warming(optimizer)
    assert problems(checked(model, optimizer=optimizer)) == {}


def test_the_rate_of_a_schedule_is_its_highest():
    optimizer = adam(model := mlp(), 1.0)
    noam = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda s: min(s / 50, 50 / (s + 1e-9)) / 200
    )
    found = checked(model, optimizer=optimizer, scheduler=noam).check
    assert (found.lr, found.warms_up) == (pytest.approx(0.005), True)
    optimizer = adam(model, 1.0)
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=100)
    assert checked(model, optimizer=optimizer).check.lr == 0.01


def test_groups_keep_their_ratio():
    model = mlp()
    groups = [{"params": model[:-1].parameters(), "lr": 0}, {"params": model[-1].parameters()}]
    head_only = checked(model, optimizer=torch.optim.Adam(groups, 0.01)).check.trials
    model[:-1].requires_grad_(False)
    frozen = checked(model, lr=0.01).check.trials
    assert [trial.losses for trial in head_only] == [trial.losses for trial in frozen]


def test_a_language_model_is_seen_to_learn_before_it_beats_the_letters_frequencies():
    """It takes dicts and computes its own loss, and most of its vocabulary never occurs."""

    class Bigram(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Embedding(8, 4), nn.Linear(4, 2000))

        def forward(self, input_ids, labels=None):
            logits = self.net(input_ids)
            return logits if labels is None else {"loss": F.cross_entropy(logits, labels)}

    tokens = torch.randint(8, (1024,))
    for labels, found in (((tokens + 1) % 8, True), (torch.randint(8, (1024,)), False)):
        data = {"input_ids": tokens, "labels": labels}
        check = critlab.check(Bigram(), data, batch_size=16).check
        assert any(t.uses_inputs and t.progress[-1] < 0 for t in check.trials) == found


def test_it_prints_plots_and_pickles():
    reading = checked(mlp(nn.Softmax(1)), lr=1e-6)
    text = repr(reading)
    assert all(words in text for words in ("Progress against rate", "yours", "█", "before"))
    assert max(map(len, text.splitlines())) <= 80
    assert "data:image/svg+xml" in reading._repr_html_()
    assert repr(pickle.loads(pickle.dumps(reading))) == text


def test_each_code_is_in_the_manual():
    manual = (ROOT / "docs" / "findings.md").read_text()
    assert all(f"| `{name}` | {code.meaning} |" in manual for name, code in CODES.items())


def test_a_healthy_start_that_stalls_is_tried_as_an_isometry():
    """The loss is flat where the outputs start, which no reading of the model can show."""

    def build():
        model = mlp()
        model[-1].bias.data.fill_(2.4)
        model[-1].weight.data = 20 * model[-1].weight.data.abs()
        return model

    def loss(output, labels):
        return F.cross_entropy(output.clamp(max=3), labels)

    assert critlab.probe(build(), X[:256]).verdict.health == "healthy"
    reading = checked(build(), loss=loss)
    (finding,) = (each for each in reading.verdict.findings if each.severity == "fault")
    assert (finding.code, finding.command) == ("stalled", AFRESH)
    (tried,) = reading.check.remedies
    assert tried.before.progress[-1] < 0.03 < 0.15 <= tried.after.progress[-1]
    critlab.tune(model := build(), X[:256], "isometric")
    assert accuracy_after_training(model, adam(model, tried.suggested_lr)) > 0.8
