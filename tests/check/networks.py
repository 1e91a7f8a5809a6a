"""Small networks and data for checks, and real training to hold their forecasts against."""

import torch
from torch import nn
from torch.nn import functional as F

import critlab

_random = torch.Generator().manual_seed(0)
X = torch.randn(2048, 12, generator=_random)
LABELS = (X @ torch.randn(12, 5, generator=_random)).argmax(1)
VALUES = X[:, :1] + X[:, 1:2].abs() - 0.8
BINARY = (VALUES > 0).float()


def mlp(*last, depth=2, outputs=5, scale=1):
    torch.manual_seed(0)
    hidden = [layer for _ in range(depth - 1) for layer in (nn.Linear(32, 32), nn.ReLU())]
    for layer in hidden[::2]:
        layer.weight.data *= scale
    return nn.Sequential(nn.Linear(12, 32), nn.ReLU(), *hidden, nn.Linear(32, outputs), *last)


def checked(model, y=LABELS, loss=F.cross_entropy, lr=3e-3, **options):
    optimizer = options.pop("optimizer", None) or torch.optim.Adam(model.parameters(), lr)
    return critlab.check(model, (X, y), loss, optimizer, **options)


def problems(reading):
    return {f.code: f.severity for f in reading.verdict.findings if f.severity != "note"}


def accuracy_after_training(model, optimizer, steps=400, warm_up=0):
    lr = optimizer.param_groups[0]["lr"]
    for step, rows in enumerate(torch.randint(len(X), (steps, 64)), 1):
        optimizer.param_groups[0]["lr"] = lr * min(1, step / (warm_up or 1))
        optimizer.zero_grad()
        F.cross_entropy(model(X[rows]), LABELS[rows]).backward()
        optimizer.step()
    return (model(X).argmax(1) == LABELS).float().mean().item()
