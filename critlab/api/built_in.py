"""`critlab.run` and `critlab.load`."""

import os
import signal
from contextlib import nullcontext

from critlab.api.result import Result
from critlab.api.sweep import Sweep
from critlab.config import given_config
from critlab.errors import CritlabError
from critlab.formatting import tell
from critlab.report.progress import ProgressDisplay
from critlab.runs import feed
from critlab.runs.catalogue import find_session
from critlab.runs.interrupts import Interrupts
from critlab.runs.task import code_to_run, file_options, fresh_task
from critlab.runs.worker import run_task
from critlab.session.kinds import has_many_runs
from critlab.session.storage import StrPath
from critlab.sweeps.feed import SweepFeed


def run(
    *,
    config: StrPath | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: object,
) -> Result:
    """Train and measure as `critlab --batch` does, save the session and return it.

    `options` are the flags' names with underscores, such as `depth=8` or `out="run.json"`, and
    `config` is a TOML file or a session to start from. `model` may be a function that returns a
    PyTorch model, with its keywords in `set`. Bad input raises `InputError` and a failed run
    `CritlabError`; a diverged run is returned. A signal has its usual effect once the session is
    saved.
    """
    from_file = {} if config is None else file_options(config, tell if progress else None)
    given = given_config(from_file, options)
    if "model" not in options and (notice := code_to_run(given)):
        tell(notice)
    task, live = fresh_task(given, overwrite=overwrite)
    interrupts = Interrupts()
    try:
        with ProgressDisplay() if progress else nullcontext() as display:
            session = run_task(task, live, interrupts, display)
    finally:
        if interrupts.signal:
            signal.raise_signal(interrupts.signal)
    if session.status == "failed":
        raise CritlabError(f"{session.message} The session so far is in {live.path}.")
    return Result.of(session)


def load(path: StrPath) -> Result | Sweep:
    """The session in a file, or with a name from `critlab list`. It may be live or killed.

    A sweep's folder or file, or any folder of sessions, gives a `Sweep`.
    """
    found = find_session(os.fspath(path), tell)
    return Sweep(SweepFeed(found)) if has_many_runs(found) else Result.of(feed.load(found))
