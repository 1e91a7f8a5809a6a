"""What `critlab.watch` adds to a two-minute run, with its default settings.

    python -m benchmarks.guard.overhead [MODEL ...] [--seconds 120]

Two runs differ by more than 2% as it is. So this counts the processor time that one run spends in
critlab: its imports, `watch`, every `step`, its hook in the optimiser, and `close`. Each model gets
a fresh process on one thread.
"""

import argparse
import logging
import multiprocessing
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import process_time

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

VOCABULARY = 256


class Transformer(nn.Module):
    def __init__(self, depth: int, width: int, length: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(0.1 * torch.randn(length, width))
        options = {"dropout": 0.0, "batch_first": True, "norm_first": True}
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, 4, 4 * width, **options) for _ in range(depth))
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.tokens(tokens) + self.positions))


def mlp():
    sizes = [784, 256, 256, 256]
    hidden = [part for n in sizes for part in (nn.Linear(n, 256), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(256, 10)), torch.randn(4096, 784), 64


def cnn():
    stages = [(3, 32, 1), (32, 32, 2), (32, 64, 1), (64, 64, 2), (64, 64, 1)]
    blocks = [
        nn.Sequential(nn.Conv2d(n_in, n_out, 3, stride, 1), nn.BatchNorm2d(n_out), nn.ReLU())
        for n_in, n_out, stride in stages
    ]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    return nn.Sequential(*blocks, *head), torch.randn(2048, 3, 16, 16), 64


def transformer(depth: int, width: int, length: int, batch: int):
    return Transformer(depth, width, length), torch.randint(VOCABULARY, (2048, length)), batch


MODELS = {
    "mlp": mlp,
    "cnn": cnn,
    "small_transformer": lambda: transformer(2, 64, 32, 16),
    "transformer": lambda: transformer(4, 128, 64, 16),
}


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0

    def start(self, *_) -> None:
        self.seconds -= process_time()

    def stop(self, *_) -> None:
        self.seconds += process_time()

    @contextmanager
    def running(self) -> Iterator[None]:
        self.start()
        yield
        self.stop()


def measure(name: str, seconds: float) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    logging.getLogger("critlab").disabled = True
    model, x, batch = MODELS[name]()
    y = x.flip(1) if name.endswith("transformer") else x.flatten(1)[:, :10].argmax(1)
    optimizer, spent = torch.optim.AdamW(model.parameters(), 1e-3), Stopwatch()

    def train() -> torch.Tensor:
        rows = torch.randint(len(x), (batch,))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x[rows]).flatten(0, -2), y[rows].flatten())
        loss.backward()
        optimizer.step()
        return loss

    with tempfile.TemporaryDirectory() as folder:
        began, oldest = process_time(), 0
        register_optimizer_step_pre_hook(spent.start)  # hooks run in this order
        with spent.running():
            import critlab

            lab = critlab.watch(model, x[:batch], optimizer=optimizer, out=Path(folder, "run"))
        register_optimizer_step_pre_hook(spent.stop)
        start = spent.seconds
        while process_time() - began - spent.seconds < seconds:
            loss = train()
            spent.start()
            lab.step(loss)
            spent.stop()
            oldest = max(oldest, lab.steps - lab.verdict.step)
        during = spent.seconds - start
        with spent.running():
            lab.close()
    print(
        f"{name:18}{lab.steps:>8,}{1e3 * seconds / lab.steps:9.1f} ms{start:7.2f} s{during:7.2f} s"
        f"{spent.seconds - start - during:7.2f} s{spent.seconds / seconds:9.1%}"
        f"{len(lab.session.snapshots):>11}{oldest:>12}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the guard in a training loop.")
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--seconds", type=float, default=120)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    print(
        f"{'model':18}{'steps':>8}{'a step':>12}{'start':>9}{'during':>9}{'end':>9}{'overhead':>9}"
        f"{'snapshots':>11}{'verdict age':>12}"
    )
    for name in arguments.models or MODELS:
        child = multiprocessing.get_context("spawn").Process(
            target=measure, args=(name, arguments.seconds)
        )
        child.start()
        child.join()


if __name__ == "__main__":
    main()
