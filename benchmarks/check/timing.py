"""Time `check` and `tune` on known architectures, beside a training step and their peers.

    python -m benchmarks.check.timing

It needs `transformers`. Times are CPU seconds on one thread.
"""

import contextlib
import copy
import io
import time
import warnings
from collections.abc import Callable

import torch
from lsuv import lsuv_with_singlebatch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torch_lr_finder import LRFinder

import critlab
from benchmarks.diagnosis.stock import STOCK, pictures
from benchmarks.diagnosis.tasks import fashion

MODELS = ("resnet-18", "mobilenet-v2", "convnext", "vit", "gpt-2", "lstm")
SAMPLES, BATCH, STEPS = 2048, 32, 10


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        work()
    return time.process_time() - began


def loss(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, -2), targets.flatten())


def data_like(example: Tensor) -> tuple[Tensor, Tensor]:
    """Fashion-MNIST, or tokens that count up from a random start."""
    if example.is_floating_point():
        return pictures(example.shape[-1], SAMPLES), fashion(14)[1][:SAMPLES]
    ids = torch.randint(100, (SAMPLES, 1)) + torch.arange(example.shape[1])
    return ids, ids + 1


def train(model: nn.Module, x: Tensor, y: Tensor) -> None:
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    for rows in torch.randint(len(x), (STEPS, BATCH)):
        optimiser.zero_grad()
        loss(model(x[rows]), y[rows]).backward()
        optimiser.step()


def timed(name: str) -> dict[str, float]:
    model, example = STOCK[name]()
    (x, y), broken = data_like(example), copy.deepcopy(model)
    for weight in (each for each in broken.parameters() if each.ndim > 1):
        nn.init.normal_(weight)
    other, spare = copy.deepcopy(broken), copy.deepcopy(model)
    train(spare, x, y)
    adam = torch.optim.Adam(model.parameters(), fused=True)
    finder = LRFinder(spare, torch.optim.Adam(spare.parameters(), 1e-7, fused=True), loss)
    loader = DataLoader(TensorDataset(x, y), BATCH, shuffle=True)
    return {
        "step": seconds(lambda: train(spare, x, y)) / STEPS,
        "check": seconds(lambda: critlab.check(model, (x, y), loss, adam, batch_size=BATCH)),
        "range test": seconds(lambda: finder.range_test(loader, end_lr=10)),
        "tune": seconds(lambda: critlab.tune(broken, x[:64])),
        "lsuv": seconds(lambda: lsuv_with_singlebatch(other, x[:64], verbose=False)),
    }


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    timed("lstm")  # so that no import is timed
    for name in MODELS:
        times = timed(name)
        step = times.pop("step")
        costs = (f"{what} {took:.1f} s ({took / step:.0f} steps)" for what, took in times.items())
        print(f"{name:<14}step {1000 * step:.0f} ms", *costs, sep=", ", flush=True)


if __name__ == "__main__":
    main()
