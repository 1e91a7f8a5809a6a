"""Every benchmark in turn, or those named. Run it on a quiet machine.

python benchmarks/all.py [NAME ...]
"""

import argparse
import importlib.metadata
import os
import platform
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from critlab.core.devices import open_device
from critlab.machine import cores

BENCHMARKS = {
    "training": ["training.py"],
    "random-shapes": ["training.py", "--random", "20"],
    "crowding": ["crowding.py"],
    "features": ["features.py"],
    "loading": ["loading.py"],
    "screen": ["screen.py"],
    "sweeps": ["sweeps.py"],
    "sweep-reading": ["sweep_reading.py"],
    "models": ["models.py"],
    "own-model": ["own_model.py"],
    "diagnosis": ["diagnosis/score.py"],
    "known-models": ["diagnosis/known_models.py"],
}
LIBRARIES = ("critlab", "numpy", "numba", "textual", "matplotlib", "pandas")
PEERS = ("torch", "jax", "keras", "tensorflow", "tensorflow-cpu")


def describe_machine() -> None:
    memory = psutil.virtual_memory().total / 2**30
    print(f"{open_device('cpu')[0].description}; {cores()} cores, {memory:.0f} GB")
    versions = [f"Python {platform.python_version()}"]
    for name in LIBRARIES + PEERS:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    print(", ".join(versions))


def succeeds(name: str) -> bool:
    script, *flags = BENCHMARKS[name]
    print(f"\n## {name}\n", flush=True)
    start = time.perf_counter()
    command = [sys.executable, "-u", Path(__file__).parent / script, *flags]
    root = {"PYTHONPATH": str(Path(__file__).parents[1])}
    status = subprocess.run(command, check=False, env=os.environ | root).returncode
    print(f"\n{name} {'failed after' if status else 'took'} {time.perf_counter() - start:.0f} s")
    return not status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}: choose from {', '.join(BENCHMARKS)}")
    describe_machine()
    if failed := [name for name in names if not succeeds(name)]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
