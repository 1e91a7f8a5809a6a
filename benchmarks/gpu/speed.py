"""The standing targets: the default run, and a step beside the fastest peer's."""

import argparse
import subprocess
import sys
import tempfile
import time

import numpy as np
from contest import contest
from training import PEERS

import critlab
from critlab.core.devices.gpu.discover import open_gpu
from gpu.networks import TINY, named
from gpu.outcome import Outcome, judged

# Times the fastest peer, and the steps in one call.
_TARGETS = {"stack": (2, 50), "lenet": (2, 50), "large-conv": (1, 5), "large-dense": (1, 10)}
_PATIENCE = 150  # seconds for a peer to compile


def default_run(args: argparse.Namespace) -> Outcome:
    """The first run also compiles, so the second is timed."""
    open_gpu()
    options = (TINY if args.tiny else {}) | {"device": "gpu", "progress": False}
    first = critlab.run(**options)
    start = time.perf_counter()
    second = critlab.run(**options)
    whole = time.perf_counter() - start
    last = second.snapshots[-1]
    seconds = last.seconds - second.snapshots[0].seconds
    for snapshot in first.snapshots + second.snapshots:
        snapshot.seconds = 0
    repeats, on_target = first.snapshots == second.snapshots, seconds <= 3
    figures = f"{seconds:.2f} s once started, {whole:.2f} s in all, accuracy {last.accuracy:.3f}"
    figures += ", repeats exactly" if repeats else ", DOES NOT REPEAT"
    if args.original:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            subprocess.run([sys.executable, args.original.resolve()], cwd=folder, check=True)
            ratio = (time.perf_counter() - start) / whole
        on_target &= ratio >= 20
        figures += f", {ratio:.0f} times faster than {args.original.name}"
    return judged(repeats and (args.tiny or last.accuracy >= 0.87), figures, on_target)


def beside_peers(args: argparse.Namespace) -> Outcome:
    case = {case.name: case for case in named(args.tiny)}.get(args.stage.replace("-", " "))
    if case is None:
        return Outcome("skipped", "has no tiny form")
    (target, steps), device = _TARGETS[args.stage], "cpu" if args.tiny else "gpu"
    peers = {
        name: (maker, (case, device, steps, *more))
        for name, (maker, more, devices) in PEERS.items()
        if {device, "gpu"} <= set(devices)
    }
    entries = {"critlab": ("peers.core:training", (case, "gpu", steps)), **peers}
    results = contest(entries, turns=5, optional=peers, patience=_PATIENCE)
    for name, result in results.items():
        print(f"{name:<16}{result.seconds * 1e3:9.3f} ms, first loss {result.check[0]:.5f}")
    ours = results.pop("critlab")
    figures = f"{ours.seconds * 1e3:.3g} ms a step"
    if not results:
        return Outcome("skipped", f"{figures}, and no peer ran")
    best = min(results, key=lambda name: results[name].seconds)
    ratio = results[best].seconds / ours.seconds
    figures += f", {ratio:.2f}x the speed of {best}"
    if left_out := peers.keys() - results.keys():
        figures += f"; without {', '.join(sorted(left_out))}"
    agrees = np.allclose([result.check[0] for result in results.values()], ours.check[0], rtol=1e-3)
    return judged(agrees, figures + ("" if agrees else "; LOSSES DIFFER"), ratio >= target)
