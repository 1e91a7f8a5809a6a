"""Whole networks and training steps against float64 autodiff."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from critlab.core.devices import maths
from critlab.core.devices.cpu.device import CpuDevice
from critlab.core.devices.interface import LANES, Samples
from critlab.core.nn.gradients import relative_updates
from critlab.core.nn.loss import samples_on
from critlab.core.nn.trainer import Trainer, evaluate
from tests.oracle import assert_close, channels_first, placed_network

NETWORKS = {
    "stack": ((7, 5, 1), {"depth": 3, "channels": 16}),
    "odd stack": ((5, 6, 3), {"depth": 2, "channels": 5, "kernel": 4, "sigma_b2": 0.1}),
    "plain gelu": ((4, 4, 2), {"depth": 3, "channels": 3, "norm": "none", "activation": "gelu"}),
    "residual": ((4, 3, 1), {"depth": 3, "channels": 7, "residual": 0.8, "activation": "tanh"}),
    "mlp on images": ((3, 4, 2), {"arch": "mlp", "depth": 2, "width": 21, "activation": "erf"}),
    "residual mlp": ((1, 1, 9), {"arch": "mlp", "width": 33, "residual": 1, "norm": "none"}),
    "lenet": ((17, 20, 3), {"arch": "lenet", "norm": "none", "activation": "leaky_relu"}),
    "normalised lenet": ((14, 14, 1), {"arch": "lenet"}),
}


def labelled(device, shape, count, classes):
    random = np.random.default_rng(0)
    x = random.standard_normal((count, *shape), np.float32)
    y = random.integers(0, classes, count, np.int32)
    return Samples(device.share(x), device.share(y)), channels_first(x), torch.tensor(y).long()


def assert_same_arrays(device, network, flat, expected, tolerance):
    for name, array in network.parameters.named(device.download(flat)).items():
        assert_close(array, expected(name), tolerance)


@pytest.mark.parametrize("count", [1, 6, 37])
@pytest.mark.parametrize(("shape", "options"), NETWORKS.values(), ids=NETWORKS)
def test_loss_accuracy_and_gradients(device, shape, options, count):
    network, oracle = placed_network(device, shape, 4, lr=0, **options)
    samples, x, y = labelled(device, shape, count, 4)
    logits = oracle.logits(x)
    loss = functional.cross_entropy(logits, y)
    loss.backward()

    assert evaluate(device, network, samples) == pytest.approx(
        (loss.item(), (logits.argmax(1) == y).double().mean().item()), rel=1e-5
    )
    assert Trainer(device, network, samples, 1.0).train(1) == pytest.approx([loss.item()], rel=1e-5)
    gradient = network.parameters.gradient
    assert_same_arrays(device, network, gradient, lambda name: oracle.weights[name].grad, 3e-5)


def test_steps_follow_the_oracle_through_short_batches_and_epochs(device):
    shape, options = NETWORKS["residual"]
    network, oracle = placed_network(device, shape, 3, batch_size=20, seed=4, **options)
    samples, x, y = labelled(device, shape, 47, 3)
    optimizer, expected = torch.optim.Adam(oracle.weights.values(), 1e-3), []
    for step in range(8):
        rows = [maths.batch_sample(i, step, 47, 20, 4) for i in range(7 if step % 3 == 2 else 20)]
        optimizer.zero_grad()
        loss = functional.cross_entropy(oracle.logits(x[rows]), y[rows])
        loss.backward()
        optimizer.step()
        expected.append(loss.item())

    trainer = Trainer(device, network, samples, 1.0)
    assert [*trainer.train(3), *trainer.train(5)] == pytest.approx(expected, rel=1e-4)
    values = network.parameters.values
    assert_same_arrays(device, network, values, lambda name: oracle.weights[name].detach(), 1e-4)


@pytest.mark.parametrize(("rule", "batch"), [("adam", 20), ("momentum", 20), ("sgd", 5)])
def test_a_regression_with_decay_and_a_schedule_follows_pytorch(device, rule, batch):
    shape, options = NETWORKS["odd stack"]
    options = options | {"weight_decay": 3, "warmup": 3, "schedule": "cosine", "lr": 0.004}
    options |= {"optimizer": rule, "batch_size": batch, "epochs": 3, "loss": "squared"}
    network, oracle = placed_network(device, shape, 2, **options)
    random, total = np.random.default_rng(0), 2 * batch + 3
    x, y = (random.standard_normal((total, *each), np.float32) for each in (shape, (2,)))
    matrices = {n: w for n, w in oracle.weights.items() if "weight" in n and "norm" not in n}
    others = [weight for name, weight in oracle.weights.items() if name not in matrices]
    groups = [{"params": [*matrices.values()]}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, 0.004, weight_decay=3)
    if rule != "adam":
        optimizer = torch.optim.SGD(oracle.weights.values(), 0.004, 0.9 * (rule == "momentum"))
    schedulers = torch.optim.lr_scheduler
    phases = [
        schedulers.LinearLR(optimizer, 1 / 3, 1, 2),
        schedulers.CosineAnnealingLR(optimizer, 6),
    ]
    scheduler, expected = schedulers.SequentialLR(optimizer, phases, [3]), []

    def loss_of(rows):
        return functional.mse_loss(
            oracle.logits(channels_first(x[rows])), torch.tensor(y[rows]).double()
        )

    for step in range(9):
        count = 3 if step % 3 == 2 else batch
        optimizer.zero_grad()
        loss = loss_of([maths.batch_sample(i, step, total, batch, 0) for i in range(count)])
        loss.backward()
        before, lr = [w.detach().clone() for w in matrices.values()], scheduler.get_last_lr()[0]
        if rule != "adam":  # PyTorch's SGD would add the decay to the gradient
            for weight in matrices.values():
                weight.data *= 1 - 3 * lr
        optimizer.step()
        scheduler.step()
        expected.append(loss.item())

    samples = samples_on(device, x, y)
    trainer = Trainer(device, network, samples, 1.0)
    assert [*trainer.train(2), *trainer.train(7)] == pytest.approx(expected, rel=1e-4)
    values = network.parameters.values
    assert_same_arrays(device, network, values, lambda name: oracle.weights[name].detach(), 1e-4)
    scores = loss_of(slice(None)).item(), np.nan
    assert evaluate(device, network, samples) == pytest.approx(scores, rel=1e-4, nan_ok=True)
    moved = [
        ((w - b).norm() / w.norm()).item() for w, b in zip(matrices.values(), before, strict=True)
    ]
    updates = relative_updates(device, network, trainer.moments, 9, lr)
    assert updates == pytest.approx(moved[:-1], rel=1e-4)


@pytest.mark.parametrize("norm", ["layer", "none"])
def test_holding_chi_descends_the_penalty(device, norm):
    shape, options = (4, 4, 1), {"depth": 3, "channels": 4, "activation": "erf", "norm": norm}
    network, oracle = placed_network(device, shape, 3, lr=0, hold_chi=5, sigma_w2=4, **options)
    samples, x, y = labelled(device, shape, 20, 3)
    first = x[[maths.batch_sample(i, 0, 20, 20, 0) for i in range(LANES)]]
    signs = np.reshape([maths.rademacher_sign(i, 0, 0) for i in range(16 * LANES)], (16, LANES))
    probes = channels_first(signs.T.reshape(LANES, *shape))
    features = oracle.features(first)
    gain = ((oracle.features(first + 0.01 * probes) - features) / 0.01).square().mean()
    if norm == "layer":
        gain = gain * first.square().mean() / features.square().mean()
    (functional.cross_entropy(oracle.logits(x), y) + 5 * gain.log() ** 2).backward()

    Trainer(device, network, samples, 1.0).train(1)
    gradient = network.parameters.gradient
    assert_same_arrays(device, network, gradient, lambda name: oracle.weights[name].grad, 2e-3)


@pytest.mark.parametrize("rule", ["adam", "momentum", "sgd"])
def test_wide_layers_whose_gradient_waits_for_the_update_take_the_same_steps(rule):
    """A replayed step puts such gradients off, and one at a rate of its own does not."""
    device, shape = CpuDevice(), (1, 1, 400)
    options = {"arch": "mlp", "width": 368, "depth": 3, "residual": 0.5, "sigma_b2": 0.1}
    options["weight_decay"] = 0 if rule == "sgd" else 0.1

    def state_after(step):
        network, _ = placed_network(device, shape, 3, batch_size=37, optimizer=rule, **options)
        trainer = Trainer(device, network, labelled(device, shape, 60, 3)[0], 1.0)
        for _ in range(4):
            step(trainer, network.config.lr)
        stored = [bool(block.affine.weight.gradient.any()) for block in network.blocks]
        return network.parameters.values.tobytes() + trainer.moments.tobytes(), stored

    (fused, stored), (plain, _) = map(state_after, (lambda t, _: t.train(1), Trainer.step_at))
    assert fused == plain
    assert not any(stored)
