"""A training step and a snapshot beside PyTorch, JAX and Keras, once their results agree.

python benchmarks/training.py                 the four named networks, and the snapshot
python benchmarks/training.py --random 20     convolutional stacks of random shapes, beside PyTorch
python benchmarks/training.py --device gpu
"""

import argparse
import math
import statistics
import sys
from typing import Any

import numpy as np
from cases import NAMED, Case, drawn
from contest import Result, contest
from floor import fewest_flops, peak_flops

_TORCH, _JAX = "peers.with_torch:training", "peers.with_jax:training"
PEERS: dict[str, tuple[str, tuple[Any, ...], tuple[str, ...]]] = {
    "torch": (_TORCH, ("eager",), ("cpu", "gpu")),
    "torch-last": (_TORCH, ("last",), ("cpu", "gpu")),
    "torch-compile": (_TORCH, ("compiled",), ("cpu", "gpu")),
    "torch-graph": (_TORCH, ("graph",), ("gpu",)),
    "jax": (_JAX, (False,), ("cpu", "gpu")),
    "jax-scan": (_JAX, (True,), ("gpu",)),  # on the CPU, scan makes convolutions far slower
    "keras": ("peers.with_keras:training", (), ("cpu",)),
}
_BURST_FLOPS = {"cpu": 4e9, "gpu": 4e11}  # about 10 ms of steps in one call


def _require_agreement(results: dict[str, Result], tolerance: float) -> None:
    for name, result in results.items():
        if not np.allclose(result.check, results["critlab"].check, rtol=tolerance):
            sys.exit(f"{name} got {result.check}, and critlab {results['critlab'].check}")


def time_training(case: Case, device: str, peers: list[str], peak: float, turns: int) -> float:
    """Prints a row, and returns how many times faster than the fastest peer critlab is."""
    steps = math.ceil(_BURST_FLOPS[device] / max(case.step_flops(), 10 * case.step_bytes()))
    common = (case, device, min(50, steps))
    entries = {"critlab": ("peers.core:training", common)}
    entries |= {name: (PEERS[name][0], common + PEERS[name][1]) for name in peers}
    results = contest(entries, turns)
    # Only the first loss is sharp. Adam's first step magnifies rounding where a gradient is near 0.
    _require_agreement({n: r._replace(check=r.check[0]) for n, r in results.items()}, 1e-3)
    if case.network().config.depth <= 5:
        _require_agreement(results, 0.02)
    ours = results.pop("critlab")
    best = min(results.values(), key=lambda result: result.seconds)
    print(
        f"{case.name}: {ours.seconds * 1e3:.3g} ms, {best.seconds / ours.seconds:.2f}x the best of "
        + ", ".join(f"{name} {result.seconds * 1e3:.4g}" for name, result in results.items())
        + (f"; floor {fewest_flops(case) / peak * 1e3:.3g}" if peak else "")
        + f"; {ours.peak_mb:,.0f} MB against {best.peak_mb:,.0f}",
        flush=True,
    )
    return best.seconds / ours.seconds


def time_snapshot(case: Case, device: str) -> None:
    results = contest(
        {
            "critlab": ("peers.core:snapshot", (case, device)),
            "torch.func": ("peers.with_torch:snapshot", (case, device)),
        },
        turns=3,
    )
    _require_agreement(results, 0.08)
    ours = results.pop("critlab").seconds
    others = (
        f"{name} {r.seconds * 1e3:,.0f} ms ({r.seconds / ours:.1f}x)" for name, r in results.items()
    )
    print(f"snapshot of {case.name}: {ours * 1e3:.3g} ms; " + "; ".join(others), flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--cases", nargs="+", choices=[case.name for case in NAMED])
    parser.add_argument("--random", type=int, metavar="N")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batch-size", type=int, help="of the random stacks")
    parser.add_argument("--peers", nargs="+", choices=list(PEERS))
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args(arguments)

    usual = (
        ["torch", "torch-last"] if args.random else [n for n in PEERS if args.device in PEERS[n][2]]
    )
    named = [case for case in NAMED if not args.cases or case.name in args.cases]
    peak = peak_flops() if args.device == "cpu" else 0
    if peak:
        print(f"Floors are at the processor's peak, {peak / 1e9:,.0f} GFLOP/s.")
    ratios = [
        time_training(case, args.device, args.peers or usual, peak, args.turns)
        for case in (drawn(args.random, args.seed, args.batch_size) if args.random else named)
    ]
    if args.random:
        print(f"median {statistics.median(ratios):.2f}x, worst {min(ratios):.2f}x")
    else:
        for case in named:
            if case.name in ("stack", "lenet"):
                time_snapshot(case, args.device)


if __name__ == "__main__":
    main()
