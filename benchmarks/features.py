"""Each feature at a small size, the usual size and ten times that, beside a peer or its floor.

Run `python benchmarks/features.py` on a quiet machine. It takes about four minutes on two cores.
A command is timed from launch to exit, and so is its peer: the least Python that does the job.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import msgspec
import numpy as np
from contest import contest, peak_mb
from loading import in_new_process
from screen import Viewer, long_session, scratch_folder

from critlab.config import make_config
from critlab.runs.checkpoint import read_checkpoint, write_checkpoint
from critlab.runs.feed import load
from critlab.runs.schedule import Schedule
from critlab.session.files import save
from critlab.session.storage import CHECKPOINT, beside


class Size(NamedTuple):
    depth: int
    snapshots: int  # of 50 layers each
    sessions: int


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


SIZES = {"small": Size(1, 20, 10), "usual": Size(5, 200, 100), "large": Size(50, 2_000, 1_000)}
SCREEN = (160, 48)
SHORT_RUN = {"device": "cpu", "epochs": 1, "probe_every": 80}

# A child's ru_maxrss starts from its parent's, so the child has to report its own peak.
REPORT_PEAK = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
"""
CRITLAB = "import runpy; runpy.run_module('critlab', run_name='__main__')"
PYTHON_RUN = "import json, critlab; critlab.run(**json.loads(sys.argv[1]))"
JSON_LOAD = "import json; sessions = [json.load(open(path)) for path in sys.argv[1:]]"
JSON_SCAN = "import json\nfor path in sys.argv[1:]: json.load(open(path))"
NUMPY_COPY = """
import numpy as np
arrays = np.load(sys.argv[1])
np.savez(sys.argv[2], **{k: arrays[k] for k in arrays if k.startswith(("blocks.", "head."))})
"""
BARE_RESUME = """
import json, numpy as np
from critlab.config import make_config
from critlab.runs.experiment import Experiment
experiment = Experiment(make_config(json.loads(sys.argv[1])))
experiment.restore(dict(np.load(sys.argv[2])))
experiment.train(1), experiment.snapshot(maps=True)
np.savez(sys.argv[3], **experiment.state())
"""
SAME_ROWS = """
import csv, json
session, writer = json.load(open(sys.argv[1])), csv.writer(open(sys.argv[2], "w"))
for s in session["snapshots"]:
    whole = [s[k] for k in ("step", "epoch", "seconds", "loss", "train_loss", "accuracy")]
    whole += [s["effective_rank"], *s["singular_values"]]
    lists = [v for v in s.values() if isinstance(v, list) and len(v) == len(session["layers"])]
    for layer, figures in zip(session["layers"], zip(*lists, *lists[:4])):
        writer.writerow([*whole, *layer.values(), *figures])
"""
PLAIN_PLOT = """
import json
from matplotlib.figure import Figure
snapshots, figure = json.load(open(sys.argv[1]))["snapshots"], Figure((14, 10))
names = "chi gain q participation surviving singular_values loss accuracy effective_rank"
for axes, name in zip(figure.subplots(3, 3).flat, names.split()):
    axes.plot([s["step"] for s in snapshots], [s[name] for s in snapshots])
figure.savefig(sys.argv[2], dpi=200)
"""


def python(code: str, *arguments: object) -> Cost:
    start = time.perf_counter()
    command = [sys.executable, "-c", REPORT_PEAK + code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{command[3:]} failed:\n{done.stderr.partition('Name:')[0]}")
    return Cost(seconds, int(re.findall(r"VmHWM:\s*(\d+)", done.stderr)[-1]) / 1024)


def critlab(*words: object) -> Cost:
    return python(CRITLAB, *words)


def on_screen(text: str, *words: object) -> Cost:
    """Until the screen shows `text`."""
    viewer = Viewer(SCREEN, *words)
    try:
        return Cost(viewer.seconds_until(text), viewer.peak_mb)
    finally:
        viewer.close()


def flags(options: dict[str, Any]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def show(feature: str, size: str, ours: Cost, peer: str, theirs: Cost) -> None:
    print(
        f"| {feature} | {size} | {ours.seconds:.3g} | {ours.peak_mb:,.0f} | {peer}"
        f" | {theirs.seconds:.3g} | {theirs.peak_mb:,.0f} | {ours.seconds / theirs.seconds:.2f} |"
    )


def bare_run(options: dict[str, Any]) -> tuple[dict[str, float], Cost]:
    """Only a run's steps and snapshots: the seconds of each part, and their sum."""
    from critlab.core import subject
    from critlab.runs.experiment import Experiment

    spent: dict[str, float] = defaultdict(float)

    def timed(part: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def timed_work(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = work(*arguments)
            spent[part] += time.perf_counter() - start
            return result

        return timed_work

    run = Experiment(make_config(options))
    schedule = Schedule(run.total_steps, run.steps_per_epoch, run.config.probe_every)
    run.snapshot(), run.train(1)  # loads the kernels
    with patch.object(subject, "evaluate", timed("evaluation", subject.evaluate)):
        timed("probes", run.snapshot)(True)
        while run.step < run.total_steps:
            timed("steps", run.train)(schedule.after(run.step) - run.step)
            if schedule.is_due(run.step):
                timed("probes", run.snapshot)(schedule.has_maps(run.step))
    spent["probes"] -= spent["evaluation"]
    return spent, Cost(sum(spent.values()), peak_mb())


def starting(folder: Path) -> None:
    imports = "import numpy, numba", python("import numpy, numba")
    first_snapshot = "Singular values", "--device=cpu"
    with patch.dict(os.environ, XDG_CACHE_HOME=str(folder / "cache")):
        show("First snapshot, TUI", "cold cache", on_screen(*first_snapshot), *imports)
        show("First snapshot, TUI", "warm cache", on_screen(*first_snapshot), *imports)
        only_snapshot = critlab("--batch", "--device=cpu", "--epochs=0")
        show("First snapshot, --batch", "warm cache", only_snapshot, *imports)


def running(folder: Path, size: Size) -> None:
    options, label = SHORT_RUN | {"depth": size.depth}, f"1 epoch, depth {size.depth}"
    floor = "steps and snapshots", in_new_process(bare_run, options)[1]
    show("Run, TUI", label, on_screen("FINISHED", *flags(options)), *floor)
    show("Run, --batch", label, critlab("--batch", *flags(options)), *floor)
    show("Run, Python", label, python(PYTHON_RUN, json.dumps(options)), *floor)


def _synced(path: Path, write: Callable[[Any], object]) -> None:
    with path.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())


def checkpoint_writer(path: Path, ours: bool) -> tuple[None, Callable[[], int]]:
    checkpoint, target = read_checkpoint(path), path.with_suffix(".copy")
    if ours:
        return None, lambda: write_checkpoint(target, checkpoint) or 1
    return None, lambda: _synced(target, lambda file: np.savez(file, **checkpoint.state)) or 1


def session_writer(path: Path, ours: bool) -> tuple[None, Callable[[], int]]:
    session, target = load(path), path.with_suffix(".copy")
    if ours:
        return None, lambda: save(session, target) or 1
    plain = msgspec.to_builtins(session)
    return None, lambda: _synced(target, lambda file: file.write(json.dumps(plain).encode())) or 1


def show_writer(feature: str, size: str, maker: str, path: Path, peer: str) -> None:
    entries = {name: (f"features:{maker}", (path, name != peer)) for name in ("critlab", peer)}
    ours, theirs = (Cost(r.seconds, r.peak_mb) for r in contest(entries, turns=3).values())
    show(feature, size, ours, peer, theirs)


def checkpoints(folder: Path, size: Size) -> None:
    """Of dense networks, which have many weights. An epoch is one step."""
    options = {"device": "cpu", "arch": "mlp", "depth": size.depth, "n_train": 128, "n_test": 16}
    path = folder / f"dense-{size.depth}.json"
    critlab("--batch", *flags(options), "--epochs=1", "--out", path)
    saved, copy = beside(path, CHECKPOINT), folder / "copy.npz"
    label = f"{saved.stat().st_size / 1e6:.2g} MB"
    show_writer("Checkpoint write", label, "checkpoint_writer", path, "np.savez")
    floor = python(BARE_RESUME, json.dumps(options), saved, copy)
    resumed = critlab("resume", path, "--epochs=2", "--batch")
    show("resume, one step", label, resumed, "np.load, step, np.savez", floor)
    exported = critlab("export", path, "--to", path.with_suffix(".npz"))
    show("export, npz", label, exported, "np.load, np.savez", python(NUMPY_COPY, saved, copy))


def reading(folder: Path, size: Size) -> None:
    paths = path, other = [folder / f"{name}-{size.snapshots}.json" for name in ("one", "other")]
    save(long_session(size.snapshots), path)
    other.hardlink_to(path)
    label = f"{size.snapshots:,} snapshots"
    show_writer("Session save", label, "session_writer", path, "json.dumps")
    one, both = ("json.load", python(JSON_LOAD, path)), ("json.load", python(JSON_LOAD, *paths))
    show("critlab.load", label, python("import critlab; critlab.load(sys.argv[1])", path), *one)
    show("replay --batch", label, critlab("replay", path, "--batch"), *one)
    show("replay, TUI", label, on_screen("Singular values", "replay", path), *one)
    show("compare --batch", label, critlab("compare", *paths, "--batch"), *both)
    for kind, peer, code in (
        ("csv", "json.load, csv", SAME_ROWS),
        ("svg", "nine plain plots", PLAIN_PLOT),
        ("png", "nine plain plots", PLAIN_PLOT),
    ):
        ours = critlab("export", path, "--to", path.with_suffix(f".{kind}"))
        show(f"export, {kind}", label, ours, peer, python(code, path, folder / f"peer.{kind}"))


def listing(folder: Path, size: Size) -> None:
    shelf = folder / f"shelf-{size.sessions}"
    shelf.mkdir()
    paths = [shelf / f"run-{index}.json" for index in range(size.sessions)]
    save(long_session(SIZES["small"].snapshots), paths[0])
    for path in paths[1:]:
        path.hardlink_to(paths[0])
    with patch.dict(os.environ, CRITLAB_SESSIONS=str(shelf), XDG_STATE_HOME=str(shelf)):
        ours = critlab("list")
    show("list", f"{size.sessions:,} sessions", ours, "json.load", python(JSON_SCAN, *paths))


def default_run() -> None:
    spent, cost = in_new_process(bare_run, {"device": "cpu"})
    shares = ", ".join(f"{part} {seconds / cost.seconds:.1%}" for part, seconds in spent.items())
    print(f"\nThe default run, once started, takes {cost.seconds:.1f} s: {shares}.")


def main() -> None:
    sized = {"runs": running, "checkpoints": checkpoints, "sessions": reading, "list": listing}
    parts = ["start", *sized, "default"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    args = parser.parse_args()
    print("| Feature | Size | Seconds | Peak MB | Peer or floor | Its seconds | Its MB | Ratio |")
    print("| --- | --- | ---: | ---: | --- | ---: | ---: | ---: |")
    with scratch_folder() as folder:
        if "start" in args.parts:
            starting(folder)
        for part, measure in sized.items():
            for size in args.sizes if part in args.parts else ():
                measure(folder, SIZES[size])
        if "default" in args.parts:
            default_run()


if __name__ == "__main__":
    main()
