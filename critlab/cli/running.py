"""What starting and resuming share: a task in the foreground, or behind the live screen."""

import argparse
import shlex
import signal
from collections.abc import Callable

from critlab.cli.flags import is_headless
from critlab.cli.output import exit_status, print_result
from critlab.formatting import tell
from critlab.report.progress import ProgressDisplay
from critlab.runs.control import launch_task
from critlab.runs.interrupts import Interrupts
from critlab.runs.task import Task
from critlab.runs.worker import run_task
from critlab.session.live import LiveFile


def carry_out(
    claim: Callable[[], tuple[Task, LiveFile]], args: argparse.Namespace, theme: str | None
) -> int:
    if is_headless(args):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        return _in_foreground(*claim(), args)
    from critlab.tui.themes import check_theme

    check_theme(theme)
    path = launch_task(*claim())
    # Imported only now, so that the worker starts up meanwhile.
    from critlab.tui.app import show_live

    return show_live(path, theme, args.ascii)


def _in_foreground(task: Task, live: LiveFile, args: argparse.Namespace) -> int:
    interrupts = Interrupts()
    with ProgressDisplay(args.ascii) as display:
        session = run_task(task, live, interrupts, display)
    path = shlex.quote(str(live.path))
    if session.status in ("finished", "diverged"):
        tell(f"{session.message} Saved {path}".lstrip())
    else:
        tell(f"{session.message} Saved so far. To continue: critlab resume {path}")
    print_result(session, args.json, args.verbose)
    return interrupts.exit_status if session.status == "stopped" else exit_status(session)
