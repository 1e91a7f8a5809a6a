"""A snapshot of a PyTorch model beside the plain torch.func way, and what watching costs.

    python benchmarks/models.py [--threads N] [--watch-seconds S]

All ways use the same inputs and numbers of probes, and so have the same sampling error.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.func import jacrev, jvp, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

import critlab
from critlab.measure.participation import participation

INPUTS, FULLY_PROBED, PROBES, FEW = 256, 16, 48, 3


def stack():
    blocks = [
        nn.Sequential(
            nn.Conv2d(channels, 16, 3, padding=1, bias=False), nn.LayerNorm((16, 14, 14)), nn.ReLU()
        )
        for channels in (1, 16, 16, 16, 16)
    ]
    return nn.Sequential(*blocks, nn.Sequential(nn.Flatten(), nn.Linear(3136, 10))), (1, 14, 14)


def mlp():
    blocks = [nn.Sequential(nn.Linear(512, 512), nn.Tanh()) for _ in range(12)]
    return nn.Sequential(*blocks, nn.Linear(512, 10)), (512,)


def transformer():
    blocks = [nn.TransformerEncoderLayer(64, 4, 256, 0.0, batch_first=True) for _ in range(4)]
    return nn.Sequential(*blocks, nn.Sequential(nn.Flatten(), nn.Linear(32 * 64, 10))), (32, 64)


def with_torch_func(model, inputs, tuned):
    """chi, gain, both participation ratios and the spectrum, with vmap, jvp and jacrev.

    Plainly, a layer's gain is the chi of the model up to it. `tuned` gets all gains in one pass.
    """
    blocks = list(model)[:-1]

    def outputs(signal):
        return [signal := block(signal) for block in blocks]

    def responses(function, at, count):
        signs = torch.randint(0, 2, (count, *at.shape)).float() * 2 - 1
        return vmap(lambda tangent: jvp(function, (at,), (tangent,))[1])(signs)

    squares, ratios = [], []
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
        for batch, count in ((inputs[:FULLY_PROBED], PROBES), (inputs[FULLY_PROBED:], FEW)):
            entering = [batch, *outputs(batch)]
            local = [responses(block, at, count) for block, at in zip(blocks, entering)]  # noqa: B905
            if tuned:
                chained = responses(outputs, batch, count)
            else:
                chained = [responses(model[:end], batch, count) for end in range(1, len(model))]
            rows = [each.flatten(2).double() for each in local + chained]
            squares.append(torch.stack([each.square().sum(2).mean(0) for each in rows]))
            if count == PROBES:
                grams = (torch.einsum("inv,jnv->nij", each, each) for each in rows)
                ratios = [participation(gram.numpy(), 2**31) for gram in grams]
        jacobians = vmap(jacrev(lambda sample: model(sample[None])[0]))(inputs)
        spectrum = torch.linalg.svdvals(jacobians.flatten(2).double()).mean(0)
    sizes = [at[0].numel() for at in entering[:-1]] + [inputs[0].numel()] * len(blocks)
    return torch.cat(squares, 1).mean(1).numpy() / sizes, np.array(ratios), spectrum.numpy()


def with_critlab(model, inputs):
    reading = critlab.probe(model, inputs)
    ratios = reading.participation + reading.surviving
    return np.array(reading.chi + reading.gain), np.array(ratios), np.array(reading.singular_values)


def fastest(function, *arguments, repeats=3):
    times = []
    for _ in range(repeats):
        start = CLOCK()
        result = function(*arguments)
        times.append(CLOCK() - start)
    return min(times), result


def compare_snapshots():
    print(f"{'snapshot':<12}{'critlab':>10}{'plain torch.func':>20}{'tuned by hand':>20}")
    for build in (stack, mlp, transformer):
        torch.manual_seed(0)
        model, shape = build()
        inputs = torch.randn(INPUTS, *shape)
        our_time, ours = fastest(with_critlab, model, inputs)
        row = f"{build.__name__:<12}{our_time:>8.2f} s"
        for tuned in (False, True):
            their_time, theirs = fastest(with_torch_func, model, inputs, tuned)
            for mine, other, tolerance in zip(ours, theirs, (0.03, 0.1, 1e-3), strict=True):
                np.testing.assert_allclose(mine, other, rtol=tolerance)
            row += f"{their_time:>12.2f} s{their_time / our_time:>5.1f}x"
        print(row)


def watch_overhead(seconds):
    """Time inside critlab over time in training steps: no drift between two runs blurs it."""
    model, shape = stack()
    optimizer = torch.optim.Adam(model.parameters())
    inputs, labels = torch.randn(INPUTS, *shape), torch.randint(10, (128,))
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, help="with 1, snapshots are timed in CPU time")
    parser.add_argument("--watch-seconds", type=float, default=120)
    args = parser.parse_args()
    CLOCK = time.process_time if args.threads == 1 else time.perf_counter
    torch.set_num_threads(args.threads or torch.get_num_threads())
    compare_snapshots()
    if args.watch_seconds:
        watch_overhead(args.watch_seconds)
