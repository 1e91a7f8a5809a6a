"""Ways to train other than one optimiser on a plain loss, against what training then does."""

import functools

import pytest
import torch
from torch import distributions, nn
from torch.nn import functional as F
from torch.optim import lr_scheduler

import critlab
from tests.check.networks import LABELS, VALUES, X, accuracy_after_training, checked, mlp, problems


def test_optimisers_that_share_a_loss_are_all_stepped():
    model, batch = mlp(), (X[:64], LABELS[:64])
    rest = [each for each in model.parameters() if each is not model[2].weight]
    optimizers = [torch.optim.Muon([model[2].weight], 0.02), torch.optim.AdamW(rest, 2e-3)]
    reading = critlab.check(model, [batch], F.cross_entropy, optimizers)
    assert (problems(reading), reading.check.optimizer) == ({}, "Muon and AdamW")
    (own,) = (trial for trial in reading.check.trials if trial.lr == 0.02)
    for expected in own.losses[:6]:
        model.zero_grad()
        (loss := F.cross_entropy(model(batch[0]), batch[1])).backward()
        for each in optimizers:
            each.step()
        assert loss.item() == pytest.approx(expected, rel=1e-6)


def test_a_remedy_that_the_optimiser_refuses_is_left_untried():
    model = mlp()
    reading = checked(model, optimizer=torch.optim.Muon([model[2].weight], 0.02))
    assert "not_optimised" in problems(reading)
    assert "not_optimised" not in [each.code for each in reading.check.remedies]


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_lightning_module_brings_its_own_optimiser_and_schedule(as_dict):
    def configure_optimizers():
        optimizer = torch.optim.SGD(model.parameters(), 1, momentum=0.9)
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=900)
        if as_dict:
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler}}
        return [optimizer], [scheduler]

    model = mlp()
    model.configure_optimizers = configure_optimizers
    found = critlab.check(model, (X, LABELS), F.cross_entropy).check
    assert (found.optimizer, found.lr, found.total_steps) == ("SGD", 0.05, 900)


def test_a_lightning_module_that_needs_its_trainer_says_what_to_pass():
    model = mlp()
    model.configure_optimizers = lambda: model.trainer.estimated_stepping_batches
    with pytest.raises(critlab.InputError, match="pass the `optimizer`"):
        critlab.check(model, (X, LABELS), F.cross_entropy)


def linear_decay(step, num_training_steps):
    return 1 - step / num_training_steps


def warm_then_cosine(optimizer):
    parts = [
        lr_scheduler.LinearLR(optimizer, 0.1, total_iters=1000),
        lr_scheduler.CosineAnnealingLR(optimizer, 89_000),
    ]
    return lr_scheduler.SequentialLR(optimizer, parts, [1000])


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 90_000),
        warm_then_cosine,
        lambda optimizer: lr_scheduler.LambdaLR(
            optimizer, functools.partial(linear_decay, num_training_steps=90_000)
        ),
    ],
)
def test_a_schedule_tells_how_long_the_run_is(schedule):
    optimizer = torch.optim.Adam((model := mlp()).parameters(), 1e-5)
    reading = checked(model, optimizer=optimizer, scheduler=schedule(optimizer))
    assert (reading.check.total_steps, problems(reading)) == (90_000, {})


@pytest.mark.parametrize(("decay", "trains"), [(0.2, False), (1e-3, True)])
def test_a_decay_is_blamed_only_if_the_copy_learns_without_it(decay, trains):
    optimizer = torch.optim.Adam((model := mlp()).parameters(), 3e-3, weight_decay=decay)
    reading = checked(model, optimizer=optimizer)
    assert problems(reading) == ({} if trains else {"decay_too_high": "fault"})
    assert (accuracy_after_training(model, optimizer) > 0.5) == trains


def contrastive(output, labels):
    unit = F.normalize(output, dim=1)
    own = torch.eye(len(unit))
    alike = (labels[:, None] == labels).float() - own
    shares = (10 * unit @ unit.T - 1e9 * own).log_softmax(1)
    return -((shares * alike).sum(1) / alike.sum(1).clamp(min=1)).mean()


def test_embeddings_under_a_metric_loss_are_not_taken_for_logits():
    assert problems(checked(mlp(outputs=16), loss=contrastive)) == {}


def test_a_loss_that_refuses_what_a_high_rate_makes_has_blown_up():
    def likelihood(output, y):
        return -distributions.Normal(output[:, :1], output[:, 1:].exp()).log_prob(y).mean()

    assert problems(checked(mlp(outputs=2), VALUES, likelihood)) == {}
    assert problems(checked(mlp(outputs=2), VALUES, likelihood, lr=3)) == {"rate_too_high": "fault"}


def test_an_error_that_no_rate_causes_is_still_reported():
    batches = [(X[:64], LABELS[:64])] * 3 + [(X[:64, :5], LABELS[:64])]
    with pytest.raises(critlab.InputError, match=r"inputs of float32 \(64, 5\)"):
        critlab.check(mlp(), batches, F.cross_entropy)


@pytest.mark.parametrize(
    ("y", "batch_size", "steps"),
    [
        (LABELS, 64, 16),
        (LABELS, 4, 32),
        (LABELS, 1, 64),
        ((X[:, 0] > 2.2).long(), 64, 64),
        (torch.zeros_like(LABELS), 64, 16),
    ],
)
def test_trials_are_longer_where_a_batch_tells_little(y, batch_size, steps):
    assert checked(mlp(), y, batch_size=batch_size).check.steps == steps


def test_single_samples_are_seen_to_train():
    optimizer = torch.optim.SGD((model := mlp(depth=1)).parameters(), 0.03)
    assert problems(checked(model, optimizer=optimizer, batch_size=1)) == {}


def test_a_factorisation_has_no_layer_but_its_tables():
    class Factors(nn.Module):
        def __init__(self):
            super().__init__()
            self.users, self.items = nn.Embedding(40, 4), nn.Embedding(30, 4)

        def forward(self, user, item):
            return (self.users(user) * self.items(item)).sum(1)

    torch.manual_seed(0)
    pairs = torch.randint(40, (4096,)), torch.randint(30, (4096,))
    ratings, model = Factors()(*pairs).detach(), Factors()
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    reading = critlab.check(model, (pairs, ratings), F.mse_loss, optimizer, batch_size=256)
    assert problems(reading) == {}
