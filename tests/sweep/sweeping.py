"""Small sweeps, as real processes."""

from contextlib import contextmanager

import psutil

from critlab.session.sweep import is_sweep
from critlab.sweeps.feed import SweepFeed
from tests.run.small import flags, wait_until


def words(folder, *axes, **options):
    swept = [f"--{axis.partition('=')[0].replace('_', '-')}=" for axis in axes]
    fixed = [flag for flag in flags(**options) if not flag.startswith(tuple(swept))]
    return ["sweep", *axes, *fixed, *([f"--out={folder}"] if folder else [])]


def watch(folder, condition):
    wait_until(lambda: is_sweep(folder))
    feed = SweepFeed(folder)
    wait_until(lambda: (feed.poll(), condition(feed))[1])
    return feed


def kill_tree(process):
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            member.kill()
    process.communicate()


@contextmanager
def supervised(process):
    """Whatever the test comes to, the process and its workers end with it."""
    try:
        yield process
    finally:
        kill_tree(process)
