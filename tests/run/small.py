"""A run that takes a moment, and ways to look at what it left."""

import subprocess
import sys
import time

import msgspec

from critlab.config import make_config
from critlab.runs.checkpoint import read_checkpoint
from critlab.runs.feed import Feed, load
from critlab.runs.interrupts import Interrupts
from critlab.runs.task import fresh_task, resumed_task
from critlab.runs.worker import run_task

# Five steps an epoch, the last of them short.
SMALL = {
    "arch": "mlp",
    "depth": 2,
    "width": 12,
    "data": "noise",
    "n_train": 70,
    "n_test": 16,
    "batch_size": 16,
    "probes": 4,
    "probe_inputs": 4,
    "epochs": 3,
    "device": "cpu",
}
ENDLESS = {"epochs": 10**6}
FILES = ["run.json", "run.json.checkpoint.npz"]


def config(**options):
    return make_config(SMALL, options)


def flags(**options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in (SMALL | options).items()]


def run(path, listener=None, **options):
    return run_task(*fresh_task(config(out=path, **options)), Interrupts(), listener)


def resume(path, **changes):
    return run_task(*resumed_task(path, **changes), Interrupts())


def spawn(*words, **popen):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", "critlab", *map(str, words)]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, **(pipes | popen))


def outcome(path):
    """All that must not depend on interruptions: the session but for its times, and the state."""
    session = load(path)
    snapshots = [msgspec.structs.replace(snapshot, seconds=0) for snapshot in session.snapshots]
    state = {name: array.tobytes() for name, array in read_checkpoint(path).state.items()}
    return session.status, session.message, session.verdict, snapshots, state


def at_step(step, action):
    return lambda progress: progress.step == step and progress.state == "running" and action()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def wait_until(condition, seconds=240):
    """Patient, since a worker may have kernels to compile."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def wait_for(path, condition):
    wait_until(lambda: path.exists() or path.with_suffix(".json.live").exists())
    feed = Feed(path)
    wait_until(lambda: (feed.poll(), condition(feed))[1])
    return feed


def training(feed):
    return feed.state == "running" and feed.progress.step > 0
