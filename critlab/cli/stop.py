"""`critlab stop [SESSION]`: end a live run, and wait until it is saved."""

import argparse
import shlex
import time

from critlab.cli.flags import add_session_argument
from critlab.errors import CritlabError, InputError
from critlab.formatting import tell
from critlab.runs import control
from critlab.runs.catalogue import find_session, only_live_run
from critlab.session.live import is_alive
from critlab.session.storage import CHECKPOINT, beside
from critlab.session.sweep import is_sweep

_PATIENCE_SECONDS = 60


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_argument(parser, unset="the one live run")


def run(args: argparse.Namespace) -> int:

    path = only_live_run() if args.session is None else find_session(args.session, tell)
    if path.is_dir() and not is_sweep(path):
        raise InputError(f"The runs in {path} are their own programs': name the one to stop.")
    if not control.stop(path):
        tell(f"{path} is not live: there is nothing to stop.")
        return 0
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while is_alive(path):
        if time.monotonic() > deadline:
            raise CritlabError(
                f"{path} has not answered in {_PATIENCE_SECONDS} s. It will stop at its next "
                "step. If it hangs, kill the pid in `critlab list --json`, then resume it."
            )
        time.sleep(0.05)
    control.clear_refusal(path)
    resume = f" To continue: critlab resume {shlex.quote(str(path))}"
    tell(f"Stopped {path}." + (resume if beside(path, CHECKPOINT).exists() else ""))
    return 0
