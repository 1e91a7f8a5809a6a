"""A default `critlab.probe`: its price in training steps, its errors, and torch.func beside it.

python -m benchmarks.models [--watch-seconds S] [NAME ...]

It needs `transformers`, and downloads the trained models from Hugging Face.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import critlab
from benchmarks.contest import contest
from benchmarks.diagnosis import stock
from benchmarks.peers.torch_func import figures_of_sequence
from critlab.models.model import OwnModel, make_choices
from critlab.models.subject import ModelSubject

FIGURES = ("chi", "gain", "participation", "surviving")
REFERENCE_PROBES = 64


def stack():
    blocks = [
        nn.Sequential(
            nn.Conv2d(channels, 16, 3, padding=1, bias=False), nn.LayerNorm((16, 14, 14)), nn.ReLU()
        )
        for channels in (1, 16, 16, 16, 16)
    ]
    return nn.Sequential(*blocks, nn.Sequential(nn.Flatten(), nn.Linear(3136, 10))), torch.randn(
        256, 1, 14, 14
    )


def mlp():
    blocks = [nn.Sequential(nn.Linear(512, 512), nn.Tanh()) for _ in range(12)]
    return nn.Sequential(*blocks, nn.Linear(512, 10)), torch.randn(256, 512)


class Residual(nn.Module):
    def __init__(self, branch, width):
        super().__init__()
        self.branch, self.norm = branch, nn.LayerNorm(width)

    def forward(self, x):
        attends = isinstance(self.branch, nn.MultiheadAttention)
        change = self.branch(x, x, x, need_weights=False)[0] if attends else self.branch(x)
        return self.norm(x + change)


def transformer(width=64, depth=4, count=64):
    blocks = []
    for _ in range(depth):
        attention = nn.MultiheadAttention(width, 4, batch_first=True)
        dense = nn.Sequential(nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width))
        blocks += [Residual(attention, width), Residual(dense, width)]
    head = nn.Sequential(nn.Flatten(), nn.Linear(32 * width, 10))
    return nn.Sequential(*blocks, head), torch.randn(count, 32, width)


def wide_transformer():
    return transformer(384, 6, 32)


SEQUENCES = {make.__name__: make for make in (stack, mlp, transformer, wide_transformer)}
MODELS = {
    **SEQUENCES,
    **{name: stock.STOCK[name] for name in ("resnet-50", "vit", "llama")},
    "trained-gpt-2": lambda: stock.trained_language("CausalLM", "openai-community/gpt2"),
    "trained-resnet-50": stock.TRAINED["resnet-50"],
}


def built(name):
    torch.manual_seed(0)
    return MODELS[name]()


def stepping(name):
    model, inputs = built(name)
    optimizer = torch.optim.Adam(model.parameters(), 1e-9)

    def step():
        optimizer.zero_grad()
        scores = model(inputs).flatten(end_dim=-2)
        nn.functional.cross_entropy(scores, torch.zeros(len(scores), dtype=torch.long)).backward()
        optimizer.step()
        return 1

    return None, step


def probed(model, inputs, **options):
    reading = critlab.probe(model, inputs, **options)
    return np.array([getattr(reading, figure) for figure in FIGURES])


def probing(name):
    model, inputs = built(name)
    return probed(model, inputs), lambda: bool(critlab.probe(model, inputs))


def with_torch_func(name):
    """It gets critlab's own numbers of probes and inputs, and so the same sampling error."""
    model, inputs = built(name)
    own = OwnModel(model, inputs, make_choices())
    with own.adapter.held():
        budget = ModelSubject(own.adapter, own.choices).budget

    def figures():
        return figures_of_sequence(model, inputs, budget)[0]

    return figures(), lambda: figures() is not None


def errors(found, reference):
    """Of chi at its worst layer, of the net gain, and of the ratios as a root mean square."""
    chi, gain, *ratios = np.abs(found / reference - 1)
    return f"{chi.max():7.1%}{gain[-1]:7.1%}{np.sqrt(np.square(ratios).mean()):7.1%}"


def compare(name):
    makers = [stepping, probing, *[with_torch_func] * (name in SEQUENCES)]
    ways = {make.__name__: (f"benchmarks.models:{make.__name__}", (name,)) for make in makers}
    step, probe, *peers = contest(ways, turns=3).values()
    reference = probed(*built(name), probes=REFERENCE_PROBES)
    row = f"{name:<18}{probe.seconds:8.2f}{probe.seconds / step.seconds:7.1f}"
    row += f"{probe.peak_mb / step.peak_mb:7.2f}x{errors(probe.check, reference)}"
    for peer in peers:
        row += f"{peer.seconds / probe.seconds:11.1f}x{errors(peer.check, reference)}"
    print(row, flush=True)


def watch_overhead(seconds):
    """Time inside critlab over time in training steps: no drift between two runs blurs it."""
    model, inputs = stack()
    optimizer = torch.optim.Adam(model.parameters())
    labels = torch.randint(10, (128,))
    training = 0.0
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        with critlab.watch(model, inputs, out=Path(folder, "run.json")) as lab:
            while training < seconds:
                start = time.perf_counter()
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(inputs[:128]), labels)
                loss.backward()
                optimizer.step()
                training += time.perf_counter() - start
                lab.step(loss)
        added = (time.perf_counter() - began) / training - 1
    count = len(lab.session.snapshots)
    print(f"watching {lab.steps} steps ({training:.0f} s): {count} snapshots add {added:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--watch-seconds", type=float, default=120)
    args = parser.parse_args()
    print(f"{'':<18} seconds  steps  memory    chi   gain ratios  torch.func, and its errors")
    for name in args.names or MODELS:
        compare(name)
    if args.watch_seconds:
        watch_overhead(args.watch_seconds)


if __name__ == "__main__":
    main()
