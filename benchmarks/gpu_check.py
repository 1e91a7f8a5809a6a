"""Check and time critlab on a real GPU. See docs/gpu.md.

python benchmarks/gpu_check.py [STAGE ...] [--original SCRIPT]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from cases import NAMED

import critlab
from critlab.config import make_config
from critlab.core.devices.gpu import selfcheck
from critlab.core.devices.gpu.discover import GpuUnusable, open_gpu
from critlab.runs import doctor
from critlab.runs.experiment import Experiment

ROOT = Path(__file__).parent.parent
SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
NETWORKS = {case.name: case.options | {"grid": case.shape[0]} for case in NAMED}
ON_NOISE = {"data": "noise", "n_train": 300, "n_test": 32, "probe_inputs": 32, "epochs": 2}
REPEATS = 50


def succeeds(*command: str) -> bool:
    return subprocess.run(command, cwd=ROOT).returncode == 0


def check_doctor(args: argparse.Namespace) -> tuple[bool, str]:
    return succeeds(sys.executable, "-m", "critlab", "doctor", "--device", "gpu"), ""


def check_tests(args: argparse.Namespace) -> tuple[bool, str]:
    return succeeds(sys.executable, "-m", "pytest", "-q", "-k", "gpu and not simulator"), ""


def check_sanitizer(args: argparse.Namespace) -> tuple[bool, str]:
    program = shutil.which("compute-sanitizer")
    if program is None:
        return False, "compute-sanitizer, from the CUDA toolkit, is not on the PATH"
    workload = (sys.executable, __file__, "--sanitized")
    unclean = [
        tool
        for tool in SANITIZERS
        if not succeeds(program, "--tool", tool, "--error-exitcode", "1", *workload)
    ]
    return not unclean, ", ".join(unclean)


def sanitized_work() -> None:
    gpu = open_gpu()
    gpu.runtime.cupy.cuda.set_allocator(None)  # a pool would hide reads past the end of an array
    selfcheck.exercise(gpu)
    for options in NETWORKS.values():
        doctor.trial(options | ON_NOISE | {"depth": 2, "probes": 4}, "gpu")


def check_run(args: argparse.Namespace) -> tuple[bool, str]:
    """The first run also compiles, so the second is timed."""
    with tempfile.TemporaryDirectory() as folder:
        first = critlab.run(device="gpu", out=f"{folder}/first.json", progress=False)
        start = time.perf_counter()
        second = critlab.run(device="gpu", out=f"{folder}/second.json", progress=False)
        whole = time.perf_counter() - start
    last = second.snapshots[-1]
    seconds = last.seconds - second.snapshots[0].seconds
    for snapshot in first.snapshots + second.snapshots:
        snapshot.seconds = 0
    repeats = first.snapshots == second.snapshots
    passed = repeats and last.accuracy >= 0.87 and seconds <= 3
    figures = f"{seconds:.2f} s once started, {whole:.2f} s in all, accuracy {last.accuracy:.3f}"
    figures += ", repeats exactly" if repeats else ", DOES NOT REPEAT"
    if args.original:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            subprocess.run([sys.executable, args.original.resolve()], cwd=folder, check=True)
            ratio = (time.perf_counter() - start) / whole
        passed &= ratio >= 20
        figures += f", {ratio:.0f} times faster than {args.original.name}"
    return passed, figures


def check_peers(args: argparse.Namespace) -> tuple[bool, str]:
    passed = succeeds(sys.executable, "benchmarks/training.py", "--device", "gpu")
    return passed, "see its table for the ratios"


def check_kernels(args: argparse.Namespace) -> tuple[bool, str]:
    totals = []
    for name, options in NETWORKS.items():
        print(f"\n{name}\n{'launches':>9}{'µs each':>9}{'CTAs':>7}{'threads':>8}  kernel")
        total = 0.0
        for (kernel, ctas), (launches, micros) in time_launches(options).items():
            sizes = f"{launches:9}{micros:9.1f}{ctas:7}{kernel.threads:8}"
            print(f"{sizes}  {kernel.name}", *kernel.variant)
            total += launches * micros
        totals.append(f"{name} {total:,.0f} µs")
    return True, "sums of a step's launches: " + ", ".join(totals)


def time_launches(options: dict) -> dict:
    """How often a step makes each launch, and its time in a graph of its own, with warm caches."""
    from critlab.core.devices.gpu.runtime import Runtime

    with patch.object(Runtime, "launch", autospec=True, side_effect=Runtime.launch) as launch:
        config = make_config(options | ON_NOISE | {"device": "gpu"})
        experiment = Experiment(config, announce=lambda _: None)
        launch.reset_mock()
        experiment.train(1)
    alike = {}
    for call in launch.call_args_list:
        alike.setdefault(call.args[1:3], []).append(call.args)
    return {key: (len(calls), time_launch(*calls[0])) for key, calls in alike.items()}


def time_launch(runtime, *launch) -> float:
    from critlab.core.devices.gpu.runtime import Replay

    replay = Replay(runtime.cupy, lambda: [runtime.launch(*launch) for _ in range(REPEATS)])
    anything = runtime.cupy.zeros((1,), "float32")
    times = []
    for _ in range(5):
        start = time.perf_counter()
        replay()
        anything.get()  # waits for the GPU
        times.append(time.perf_counter() - start)
    return min(times) / REPEATS * 1e6


STAGES = {
    check.__name__.removeprefix("check_"): check
    for check in (check_doctor, check_tests, check_sanitizer, check_run, check_peers, check_kernels)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--original", type=Path, help="a script to time beside the default run")
    parser.add_argument("--sanitized", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.stages) - set(STAGES):
        parser.error(f"unknown stage {unknown.pop()!r}: choose from {', '.join(STAGES)}")
    if args.sanitized:
        sanitized_work()
        return 0
    try:
        card = open_gpu().description
    except GpuUnusable as problem:
        sys.exit(str(problem))

    results = {}
    for name in args.stages or STAGES:
        print(f"\n== {name} ==", flush=True)
        results[name] = STAGES[name](args)
    print(f"\n== {card} ==")
    for name, (passed, figures) in results.items():
        print(f"{name:<10}{'passed' if passed else 'FAILED':<8}{figures}")
    return 0 if all(passed for passed, _ in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
