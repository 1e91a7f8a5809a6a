"""What `critlab.watch` adds to a two-minute run, with its default settings.

    python -m benchmarks.guard.overhead [MODEL ...] [--seconds 120]

Each model trains in two fresh processes on one thread each, one watched and one not. They take
turns of a tenth of a second, so that both meet the same noise. Their processor times give the whole
overhead. It includes critlab's imports, the first snapshot and `close`.
"""

import argparse
import logging
import multiprocessing
import os
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from time import process_time

import torch
from torch import nn

VOCABULARY = 256
TURN_SECONDS = 0.1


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


def trainer(name: str):
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, x, batch = MODELS[name]()
    y = x.flip(1) if name.endswith("transformer") else x.flatten(1)[:, :10].argmax(1)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)

    def train() -> torch.Tensor:
        rows = torch.randint(len(x), (batch,))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x[rows]).flatten(0, -2), y[rows].flatten())
        loss.backward()
        optimizer.step()
        return loss

    return model, x[:batch], optimizer, train


def plain(name: str, pipe: Connection) -> None:
    train, began = trainer(name)[-1], process_time()
    while steps := pipe.recv():
        for _ in range(steps):
            train()
        pipe.send(None)
    pipe.send(process_time() - began)


def watched(name: str, seconds: float, pipe: Connection) -> None:
    logging.getLogger("critlab").disabled = True
    model, inputs, optimizer, train = trainer(name)
    time.monotonic = process_time  # or the guard would take the other's turns for training
    with tempfile.TemporaryDirectory() as folder:
        began, oldest = process_time(), 0
        import critlab

        lab = critlab.watch(model, inputs, optimizer=optimizer, out=Path(folder, "run"))
        start = process_time() - began
        while (turn := process_time()) - began < seconds:
            before = lab.steps
            while process_time() - turn < TURN_SECONDS:
                lab.step(train())
                oldest = max(oldest, lab.steps - lab.verdict.step)
            pipe.send(lab.steps - before)
            pipe.recv()
        lab.close()
        end = process_time() - turn
        total = process_time() - began
    pipe.send(0)
    alone = pipe.recv()
    print(
        f"{name:18}{lab.steps:>8,}{1e3 * alone / lab.steps:9.1f} ms{start:7.2f} s"
        f"{end:7.2f} s{total / alone - 1:9.1%}"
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
        f"{'model':18}{'steps':>8}{'a step':>12}{'start':>9}{'end':>9}{'overhead':>9}"
        f"{'snapshots':>11}{'verdict age':>12}"
    )
    # Or glibc adapts to a snapshot's large arrays, and the watched side comes out faster.
    os.environ |= dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**25))
    for name in arguments.models or MODELS:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        children = [
            context.Process(target=watched, args=(name, arguments.seconds, ours)),
            context.Process(target=plain, args=(name, theirs)),
        ]
        for child in children:
            child.start()
        for child in children:
            child.join()


if __name__ == "__main__":
    main()
