"""Data in every form, bad input, and training that goes on as if nothing had been checked."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Sampler, TensorDataset

import critlab
from tests.check.networks import LABELS, VALUES, X, mlp, problems

DATASET = TensorDataset(X, LABELS)


class Noisy(nn.Module):
    """Draws on every stream, counts its calls, and edits its input."""

    def __init__(self):
        super().__init__()
        self.own, self.calls = torch.Generator().manual_seed(1), 0

    def forward(self, x):
        self.calls += 1
        noise = torch.randn(x.shape, generator=self.own) + random.random() + np.random.rand()
        return x.add_(1e-3 * (noise + self.calls / 100))


class ByEpoch(Sampler):
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        return iter(np.random.default_rng(self.epoch).permutation(len(X)).tolist())


LOADERS = {
    "global": lambda: DataLoader(DATASET, 64, shuffle=True),
    "own": lambda: DataLoader(
        DATASET, 64, shuffle=True, generator=torch.Generator().manual_seed(2)
    ),
    "sampler": lambda: DataLoader(DATASET, 64, sampler=ByEpoch()),
    "workers": lambda: DataLoader(
        DATASET, 256, shuffle=True, num_workers=1, persistent_workers=True
    ),
    "list": lambda: list(zip(X.clone().split(64), LABELS.split(64), strict=True)),
}


def bits_after_training(loader, weak, checks):
    """The model has flaws, so that remedies are tried too. One check comes in mid-run."""
    model = nn.Sequential(
        Noisy(),
        nn.BatchNorm1d(12),
        nn.Dropout(0.1),
        mlp(nn.Softmax(1), depth=4, scale=1e-6) if weak else mlp(nn.Softmax(1)),
    )
    random.seed(0)
    np.random.seed(0)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=10)

    def loss(output, y):
        return F.cross_entropy(output, y) + 1e-4 * model[3][0].weight.square().sum()

    for epoch in range(2):
        if checks and not (epoch and weak):
            critlab.check(model, loader, loss, optimizer, scheduler=scheduler, steps=10)
        for _, (x, y) in zip(range(3), loader, strict=False):
            loss(model(x), y).backward()  # never cleared, so any stray gradient would show
            optimizer.step()
            scheduler.step()
    moments = [each for state in optimizer.state.values() for each in state.values()]
    tensors = [*model.state_dict().values(), *moments, torch.get_rng_state()]
    return [each.numpy().tobytes() for each in tensors], random.random(), np.random.rand()


@pytest.mark.parametrize(("kind", "weak"), [*((kind, False) for kind in LOADERS), ("global", True)])
def test_training_is_the_same_to_the_bit(kind, weak):
    plain, checked = (bits_after_training(LOADERS[kind](), weak, each) for each in (False, True))
    assert checked == plain


def test_modes_and_parameters_are_the_users_own_even_after_an_error():
    model = mlp(nn.Dropout(0.1)).eval()
    weights, calls = list(model.parameters()), iter(range(100))
    before = [each.clone() for each in weights]

    def interrupted(output, y):
        if output.requires_grad and next(calls) == 5:
            raise KeyboardInterrupt
        return F.cross_entropy(output, y)

    with pytest.raises(KeyboardInterrupt):
        critlab.check(model, (X, LABELS), interrupted)
    assert not any(module.training for module in model.modules())
    assert all(a is b for a, b in zip(weights, model.parameters(), strict=True))
    assert all(a.grad is None and a.equal(b) for a, b in zip(weights, before, strict=True))


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp()

    def forward(self, left, right, labels=None):
        logits = self.net(torch.cat([left, right], 1))
        return (
            logits
            if labels is None
            else {"loss": F.cross_entropy(logits, labels), "logits": logits}
        )


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(6, 32, batch_first=True)
        self.head = nn.utils.parametrizations.weight_norm(nn.Linear(32, 5))

    def forward(self, x):
        return self.head(self.gru(x.view(-1, 2, 6))[0][:, -1])


ROWS = [{"left": x[:6], "right": x[6:], "labels": y, "id": "a"} for x, y in DATASET]


@pytest.mark.parametrize(
    ("make", "data", "loss"),
    [
        (mlp, (X.double().numpy(), LABELS.tolist()), F.cross_entropy),
        (mlp, (pd.DataFrame(X.numpy()), pd.Series(LABELS.numpy())), F.cross_entropy),
        (mlp, DATASET, nn.CrossEntropyLoss(reduction="none")),
        (mlp, DataLoader(DATASET, 100), F.cross_entropy),
        (mlp, {"image": X, "label": LABELS}, F.cross_entropy),
        (lambda: mlp(outputs=12), X, F.mse_loss),
        (Recurrent, (X, LABELS), F.cross_entropy),
        (TwoInputs, ((X[:, :6], X[:, 6:]), LABELS), F.cross_entropy),
        (TwoInputs, DataLoader(TensorDataset(X[:, :6], X[:, 6:], LABELS), 64), F.cross_entropy),
        (TwoInputs, DataLoader(ROWS, 64), F.cross_entropy),
        (TwoInputs, DataLoader(ROWS, 64), None),
    ],
)
def test_forms_of_data(make, data, loss):
    reading = critlab.check(make(), data, loss)
    assert (problems(reading), reading.check.baseline) == ({}, "constant")
    assert 1e-3 <= reading.suggested_lr <= 0.1


def test_an_output_of_several_parts_is_judged_against_its_start():
    model = mlp(outputs=1)
    model.register_forward_hook(lambda module, inputs, output: (output, output.mean()))
    reading = critlab.check(model, (X, VALUES), lambda output, y: F.mse_loss(output[0], y))
    assert (reading.verdict.health, reading.check.baseline) == ("healthy", "start")


@pytest.mark.parametrize("context", [torch.no_grad, lambda: torch.autocast("cpu")])
def test_it_works_where_gradients_are_off_or_weights_are_cast(context):
    with context():
        assert critlab.check(mlp(), (X, LABELS), F.cross_entropy).verdict.health == "healthy"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data": iter([(X, LABELS)])}, "use up this iterator"),
        ({"data": "train.csv"}, "not str"),
        ({"data": []}, "no batch"),
        ({"data": (X, LABELS[:9])}, r"arrays of \[9, 2048\] rows"),
        ({"data": (X, LABELS[:, None])}, r"targets of int64 \(64, 1\)"),
        ({"data": (X, LABELS + 1)}, "out of bounds"),
        ({"loss": None}, "pass `loss`"),
        ({"loss": nn.CrossEntropyLoss}, "must be a function"),
        ({"optimizer": torch.optim.Adam}, "must be a PyTorch optimiser"),
        ({"scheduler": object()}, "must be a scheduler"),
        ({"model": [np.tanh]}, "use `probe`"),
        ({"loss": lambda output, y: 1.0}, "gave a float"),
        ({"max_grad_norm": -1}, "above 0"),
        ({"steps": 2}, "from 10"),
        ({"batch_size": 0.5}, "whole number"),
        ({"lr": 0.1}, "Unknown option 'lr'"),
    ],
)
def test_bad_input_is_refused_with_the_remedy(change, words):
    given = {"model": mlp(), "data": (X, LABELS), "loss": F.cross_entropy} | change
    with pytest.raises(critlab.InputError, match=words):
        critlab.check(**given)
