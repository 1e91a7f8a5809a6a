"""Check and time critlab on a real GPU, a stage at a time. See docs/gpu.md.

It runs from a checkout, with nothing installed if these and what they require are on PYTHONPATH:
    numpy numba numba-cuda cupy msgspec platformdirs psutil threadpoolctl plotext rich textual
    torch jax (CUDA builds; without one, its comparisons are left out)
"""

import argparse
import importlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from gpu.outcome import ROOT, Outcome

NEEDED = ("numpy", "numba", "numba_cuda", "cupy", "msgspec", "platformdirs", "psutil")
NEEDED += ("threadpoolctl", "plotext", "rich", "textual")
# Each stage's module in gpu/, its function, and what else it needs.
STAGES = {
    "doctor": ("correctness", "doctor"),
    "gradients": ("correctness", "gradients", "torch"),
    "memory": ("correctness", "memory"),
    "run": ("speed", "default_run"),
    "model": ("own_model", "own_model", "torch"),
    "stack": ("speed", "beside_peers"),
    "lenet": ("speed", "beside_peers"),
    "large-conv": ("speed", "beside_peers"),
    "large-dense": ("speed", "beside_peers"),
    "kernels": ("tuning", "kernels"),
    "tilings": ("tuning", "tilings"),
    "sanitizer": ("correctness", "sanitizer"),
    "tests": ("correctness", "tests", "pytest", "pytest_asyncio", "hypothesis", "torch"),
}


def absent(modules: tuple[str, ...]) -> str:
    return ", ".join(name for name in modules if not importlib.util.find_spec(name))


def supervise(stage: str, limit: float) -> Outcome:
    """In a process of its own, since a CUDA error spoils all of a process's later calls."""
    if missing := absent(STAGES[stage][2:]):
        return Outcome("skipped", f"needs {missing}")
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "outcome.json")
        process = subprocess.Popen(
            [sys.executable, "-u", __file__, *sys.argv[1:], "--perform", stage, str(result)],
            env=os.environ | {"PYTHONPATH": paths, "CRITLAB_SESSIONS": folder},
            stdin=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            return Outcome("FAILED", f"stopped after {limit:.0f} s")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any peer that it started
            process.wait()
        if status or not result.exists():
            return Outcome("FAILED", f"ended with status {status}")
        return Outcome(*json.loads(result.read_text()))


def perform(args: argparse.Namespace) -> None:
    from critlab.core.devices.gpu.discover import GpuUnusable

    args.stage, result = args.perform
    module, function = STAGES[args.stage][:2]
    try:
        outcome = getattr(importlib.import_module(f"gpu.{module}"), function)(args)
    except GpuUnusable as problem:
        outcome = Outcome("FAILED", str(problem))
    Path(result).write_text(json.dumps(outcome))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--limit", type=float, default=540, help="seconds for each stage")
    parser.add_argument("--original", type=Path, help="a script to time beside the default run")
    parser.add_argument(
        "--tiny", action="store_true", help="for the mock: tiny networks, and peers on the CPU"
    )
    parser.add_argument("--perform", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.stages) - set(STAGES):
        parser.error(f"unknown stage {unknown.pop()!r}: choose from {', '.join(STAGES)}")
    if missing := absent(NEEDED):
        sys.exit(
            f"Not found: {missing}. Install them, or put their wheels' contents on PYTHONPATH."
        )
    if args.perform:
        perform(args)
        return 0

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the stage is ended too
    rows, failed = [], False
    for stage in args.stages or STAGES:
        print(f"\n== {stage} ==", flush=True)
        start = time.perf_counter()
        verdict, figures = supervise(stage, args.limit)
        rows.append(f"{stage:<12}{verdict:<8}{time.perf_counter() - start:4.0f} s  {figures}")
        print(rows[-1], flush=True)
        failed |= verdict == "FAILED"
    print("\n== summary ==", *rows, sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
