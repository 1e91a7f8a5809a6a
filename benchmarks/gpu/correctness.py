"""Whether the GPU's results are right, and its memory is what was foreseen."""

import argparse
import gc
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from cases import Case, drawn

from critlab.core.devices.gpu import selfcheck
from critlab.core.devices.gpu.device import GpuDevice
from critlab.core.devices.gpu.discover import open_gpu
from critlab.core.devices.interface import Samples
from critlab.core.nn.gpu_footprint import footprint
from critlab.core.nn.initial import initial_values
from critlab.core.nn.trainer import Trainer
from critlab.runs import doctor as examiner
from gpu.networks import TINY, experiment, named, options_of
from gpu.outcome import ROOT, Outcome, judged

_SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
_RANDOM_NETWORKS = 16
# Rounding gives about 1e-6, but more if it puts one value on the other side of a ReLU's kink.
_GRADIENT_TOLERANCE = 1e-2


def doctor(args: argparse.Namespace) -> Outcome:
    if args.tiny:
        examiner.TRIAL = TINY
    sound = examiner.examine("gpu", lambda heading, line: print(f"{heading:<16}{line}"))
    return judged(sound, open_gpu().description)


def _shallow(case: Case) -> Case:
    """Depth adds no kernel, and magnifies rounding."""
    if "preset" in case.options:
        return case
    return replace(case, options=case.options | {"depth": min(3, case.network().config.depth)})


def gradients(args: argparse.Namespace) -> Outcome:
    cases = [*named(args.tiny), *drawn(0 if args.tiny else _RANDOM_NETWORKS, seed=0)]
    gpu, gaps = open_gpu(), []
    for case in map(_shallow, cases):
        gaps.append(gradient_gap(gpu, case))
        print(f"{gaps[-1]:8.0e}  {case.name}")
    figures = f"{len(gaps)} networks, median gap {np.median(gaps):.0e}, worst {np.max(gaps):.0e}"
    return judged(np.max(gaps) <= _GRADIENT_TOLERANCE and np.median(gaps) <= 1e-4, figures)


def gradient_gap(gpu: GpuDevice, case: Case) -> float:
    """The worst relative error of a graph's gradients, against float64 PyTorch on the CPU."""
    import torch
    from peers.with_torch import Model

    network = case.network()
    start, (x, y) = initial_values(network), case.samples(network.config.batch_size)
    network.parameters.place(gpu, start, trainable=True)
    trainer = Trainer(gpu, network, Samples(gpu.upload(x), gpu.upload(y)), input_q=1.0)
    trainer.train(1)  # only the second step is a graph
    gpu.write(network.parameters.values, start)
    trainer.train(1)
    found = network.parameters.named(gpu.download(network.parameters.gradient))

    model = Model(case, "cpu", last=False)
    model.weights = {key: w.detach().double().requires_grad_() for key, w in model.weights.items()}
    logits = model.logits(model.inputs(x).double())
    torch.nn.functional.cross_entropy(logits, torch.tensor(y).long()).backward()
    exact = {key.name: weight.grad.numpy() for key, weight in model.weights.items()}
    return float(
        np.max([np.linalg.norm(found[n] - g) / np.linalg.norm(g) for n, g in exact.items()])
    )


def memory(args: argparse.Namespace) -> Outcome:
    """By the driver's count, so other programs on the card disturb it."""
    gpu, ratios, kept = open_gpu(), [], 0
    for case in named(args.tiny):
        for _ in range(2):  # the first also loads kernels, which stay
            before = gpu.free_bytes()
            run = experiment(case)
            run.train(run.total_steps)
            run.snapshot(maps=True)
            taken = before - gpu.runtime.cupy.cuda.Device().mem_info[0]
            estimate = footprint(run.device, run.network, run.data).size
            del run
            gc.collect()
        kept = max(kept, before - gpu.free_bytes())
        ratios.append(estimate / max(taken, 1))
        print(f"{case.name}: estimated {estimate / 1e6:,.1f} MB, took {taken / 1e6:,.1f}")
    figures = f"estimates are {min(ratios):.2f} to {max(ratios):.2f} of what was taken"
    on_target = min(ratios) >= 0.75 and max(ratios) <= 1.25
    return judged(kept < 16e6, f"{figures}; a run keeps {kept / 1e6:.0f} MB", on_target)


def sanitizer(args: argparse.Namespace) -> Outcome:
    program = shutil.which("compute-sanitizer")
    if program is None:
        return Outcome("skipped", "needs compute-sanitizer, from the CUDA toolkit, on the PATH")
    script = f"from gpu.correctness import sanitized_work; sanitized_work({args.tiny})"
    work = ("--error-exitcode", "1", sys.executable, "-c", script)
    unclean = [
        tool
        for tool in _SANITIZERS
        if subprocess.run([program, "--tool", tool, *work], cwd=Path(ROOT, "benchmarks")).returncode
    ]
    return judged(not unclean, ", ".join(unclean))


def sanitized_work(tiny: bool) -> None:
    gpu = open_gpu()
    gpu.runtime.cupy.cuda.set_allocator(None)  # a pool would hide reads past the end of an array
    selfcheck.exercise(gpu)
    for case in named(tiny):
        examiner.trial(options_of(_shallow(case)) | {"probes": 4}, "gpu")


def tests(args: argparse.Namespace) -> Outcome:
    files = ("test_kernels.py", "gpu/test_tilings.py", "gpu/test_against_cpu.py")
    chosen = ["-k", "mock", "-m", "not large"] if args.tiny else ["-k", "gpu"]
    command = [sys.executable, "-m", "pytest", "-q", *chosen]
    command += [f"tests/devices/{file}" for file in files]
    return judged(subprocess.run(command, cwd=ROOT).returncode == 0)
