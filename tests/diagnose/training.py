"""Small networks on the shipped images, trained for real."""

import functools

import torch
from torch import nn

import critlab
from critlab.config import make_config
from critlab.data import load_dataset


@functools.cache
def images():
    data = load_dataset(make_config({"grid": 7, "n_train": 4000}), lambda _: None)
    return torch.tensor(data.x_train).flatten(1), torch.tensor(data.y_train).long()


def mlp(depth, activation=nn.ReLU, width=48):
    torch.manual_seed(0)
    linears = [nn.Linear(width if index else 49, width) for index in range(depth)]
    hidden = (part for linear in linears for part in (linear, activation()))
    return nn.Sequential(*hidden, nn.Linear(width, 10))


def found(verdict):
    return [finding.code for finding in verdict.findings]


def verdict_on(model, x):
    return critlab.probe(model, x[:64], probes=2).verdict


def trained(model, x, y, optimizer, steps=200, every=None, loss=nn.functional.cross_entropy):
    """The watched session, with the accuracy reported if the targets are classes."""
    torch.manual_seed(1)
    with critlab.watch(model, x[:64], probes=2, every=every or steps) as lab:
        for step in range(1, steps + 1):
            rows = torch.randint(500, len(x), (64,))
            optimizer.zero_grad()
            value = loss(model(x[rows]), y[rows])
            value.backward()
            optimizer.step()
            scored = step % 50 == 0 and not y.is_floating_point()
            hits = model(x[:500]).argmax(1) == y[:500] if scored else None
            lab.step(value, accuracy=hits.float().mean() if scored else None)
    return lab.session


def accuracy(session):
    return session.snapshots[-1].accuracy
