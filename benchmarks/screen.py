"""What the screen costs, measured from outside through a real pseudo-terminal.

Run `python benchmarks/screen.py` on a quiet machine. It takes about three minutes.
"""

import argparse
import math
import os
import select
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pexpect
import psutil

from critlab.config import make_config
from critlab.runs.control import launch
from critlab.runs.feed import Feed, load
from critlab.session.files import save
from critlab.session.live import LIVE_STATES
from critlab.session.records import Layer, Session, Snapshot

LAYERS = 50
SIZES = ((80, 24), (160, 48))
END, LEFT, RIGHT, DOWN, PAGE_UP = "\x1b[F", "\x1b[D", "\x1b[C", "\x1b[B", "\x1b[5~"
# A session's worth of looking around: time, layers, panels, pages, units, zoom and log axes.
KEYS = [
    *([PAGE_UP, LEFT, LEFT, RIGHT, DOWN, DOWN, "\t", "u", "u", "z", "z"] * 8),
    *"2341xx\r\r",
]
QUIET_SECONDS = 0.15
PATIENCE_SECONDS = 600


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Stands in for the user's sessions, settings and index of runs."""
    with tempfile.TemporaryDirectory() as name:
        for variable in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "CRITLAB_SESSIONS"):
            os.environ[variable] = name
        yield Path(name)


class Viewer:
    """critlab in a terminal with 24-bit colour, which is the most that it ever sends."""

    def __init__(self, size: tuple[int, int], *words: object) -> None:
        colours = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LC_ALL": "C.UTF-8"}
        self.started = time.perf_counter()
        self.child = pexpect.spawn(
            sys.executable,
            ["-m", "critlab", *map(str, words)],
            env=os.environ | colours,
            dimensions=size[::-1],
        )
        self.process = psutil.Process(self.child.pid)
        self.received = 0
        self.peak_mb = 0.0  # of the viewer and its worker together
        self._weighed = 0.0

    def read(self, seconds: float) -> bytes:
        ready, _, _ = select.select([self.child.child_fd], [], [], seconds)
        data = os.read(self.child.child_fd, 1 << 20) if ready else b""
        self.received += len(data)
        return data

    def _weigh(self) -> None:
        if time.perf_counter() - self._weighed > 0.25:
            self._weighed = time.perf_counter()
            with suppress(psutil.NoSuchProcess):
                family = [self.process, *self.process.children()]
                resident = sum(process.memory_info().rss for process in family)
                self.peak_mb = max(self.peak_mb, resident / 2**20)

    def seconds_until(self, text: str) -> float:
        """From the command to the first sight of `text`."""
        seen = b""
        while text.encode() not in seen:
            if time.perf_counter() - self.started > PATIENCE_SECONDS:
                raise TimeoutError(f"The screen never showed {text!r}.")
            self._weigh()
            seen = seen[-len(text) :] + self.read(0.25)
        return time.perf_counter() - self.started

    def press(self, key: str) -> float | None:
        """Seconds from the key to the last byte of its painting; None if it painted nothing."""
        os.write(self.child.child_fd, key.encode())
        pressed, painted = time.perf_counter(), None
        while self.read(QUIET_SECONDS):
            painted = time.perf_counter() - pressed
        return painted

    def rest(self, seconds: float) -> None:
        until = time.perf_counter() + seconds
        while (left := until - time.perf_counter()) > 0:
            self.read(left)
        self._weigh()

    @property
    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def close(self) -> None:
        """Ends its run too, which would otherwise go on."""
        workers = self.process.children()
        self.child.close(force=True)
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()


def long_session(count: int) -> Session:
    """Drifting figures with noise, as a long run has."""
    rng = np.random.default_rng(0)

    def figures(middle: float, size: int = LAYERS) -> list[float | None]:
        return [float(f"{value:.7g}") for value in middle * rng.lognormal(0, 0.03, size)]

    snapshots = []
    for index in range(count):
        share = index / count
        chi = figures(0.95 + 0.12 * share)
        snapshots.append(
            Snapshot(
                step=10 * index,
                epoch=index / 25,
                seconds=float(index),
                loss=figures(0.3 + 2 * math.exp(-9 * share), 1)[0],
                train_loss=figures(2.3 * math.exp(-4 * share), 1)[0],
                accuracy=0.9 - 0.8 * math.exp(-9 * share),
                chi=chi,
                chi_error=figures(0.003),
                gain=[float(f"{value:.7g}") for value in np.cumprod(chi)],
                q=figures(0.5),
                participation=figures(85),
                probe_participation=figures(31),
                surviving=figures(12),
                singular_values=[(1 + 20 * share) * 0.85**rank for rank in range(10)],
                effective_rank=6.0,
            )
        )
    return Session(
        status="finished",
        layers=[Layer(f"dense{index + 1}", 256, 256) for index in range(LAYERS)],
        total_steps=snapshots[-1].step,
        steps_per_epoch=250,
        snapshots=snapshots,
    )


def replaying(folder: Path, counts: list[int]) -> None:
    print("| Snapshots | Screen | Opens, s | Key p50, ms | Key p95, ms | CPU per key, ms | Idle |")
    print("| ---: | --- | ---: | ---: | ---: | ---: | ---: |")
    for count in counts:
        path = folder / f"long-{count}.json"
        save(long_session(count), path)
        for size in SIZES:
            viewer = Viewer(size, "replay", path)
            opens = viewer.seconds_until("Singular values")
            viewer.press(END)
            viewer.rest(2)
            before = viewer.cpu_seconds
            waits = [wait for key in KEYS if (wait := viewer.press(key)) is not None]
            per_key = (viewer.cpu_seconds - before) / len(KEYS)
            before = viewer.cpu_seconds
            viewer.rest(8)
            idle = (viewer.cpu_seconds - before) / 8
            viewer.close()
            p50, p95 = 1e3 * np.percentile(waits, [50, 95])
            print(
                f"| {count:,} | {size[0]}x{size[1]} | {opens:.2f} | {p50:.0f} | {p95:.0f} |"
                f" {1e3 * per_key:.0f} | {idle:.1%} |"
            )


def training_seconds(path: Path) -> float:
    snapshots = load(path).snapshots
    return snapshots[-1].seconds - snapshots[0].seconds


def unwatched(path: Path, epochs: int) -> float:
    feed = Feed(launch(make_config({"epochs": epochs, "device": "cpu", "out": path})))
    while feed.state in LIVE_STATES:
        time.sleep(1)
        feed.poll()
    return training_seconds(path)


def watched(path: Path, epochs: int, size: tuple[int, int]) -> dict[str, float]:
    viewer = Viewer(size, "--epochs", epochs, "--device", "cpu", "--out", path)
    first_frame = viewer.seconds_until("critlab")
    first_snapshot = viewer.seconds_until("Singular values")
    cpu, received = viewer.cpu_seconds, viewer.received
    feed = Feed(path)
    while feed.state in LIVE_STATES:
        viewer.rest(1)
        feed.poll()
    watching = time.perf_counter() - viewer.started - first_snapshot
    figures = {
        "first frame": first_frame,
        "first snapshot": first_snapshot,
        "cpu": (viewer.cpu_seconds - cpu) / watching,
        "rate": (viewer.received - received) / watching,
        "memory": viewer.peak_mb,
    }
    viewer.close()
    return figures | {"training": training_seconds(path)}


def watching(folder: Path, epochs: int, repeats: int) -> None:
    """The default run. Runs alternate, so that a drift in the machine's speed favours none."""
    unwatched(folder / "compile.json", 1)
    alone, seen = [], {size: [] for size in SIZES}
    for repeat in range(repeats):
        alone.append(unwatched(folder / f"alone-{repeat}.json", epochs))
        for size, runs in seen.items():
            runs.append(watched(folder / f"watched-{size[0]}-{repeat}.json", epochs, size))
    print("| Screen | First frame, s | First snapshot, s | Slower by | Viewer CPU | KB/s | MB |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for size, runs in seen.items():
        median = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        slower = median["training"] / statistics.median(alone) - 1
        print(
            f"| {size[0]}x{size[1]} | {median['first frame']:.2f} | {median['first snapshot']:.2f}"
            f" | {slower:.1%} | {median['cpu']:.1%} | {median['rate'] / 1e3:.1f}"
            f" | {median['memory']:.0f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snapshots", type=int, nargs="*", default=[200, 10_000])
    parser.add_argument("--epochs", type=int, default=6, help="of each live run; 0 skips them")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with scratch_folder() as folder:
        replaying(folder, args.snapshots)
        if args.epochs:
            print()
            watching(folder, args.epochs, args.repeats)


if __name__ == "__main__":
    main()
