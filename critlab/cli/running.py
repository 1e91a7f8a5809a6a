"""What starting and resuming share: a job in the foreground, or behind the live screen."""

import argparse
import errno
import shlex
import signal
from collections.abc import Callable

from critlab.cli.flags import is_headless
from critlab.cli.output import print_session, tell
from critlab.report.progress import ProgressDisplay
from critlab.run.control import launch_job
from critlab.run.interrupts import Interrupts
from critlab.run.job import Job
from critlab.run.worker import run_job

EXIT_STATUS = {"finished": 0, "failed": 1, "diverged": 3}


def carry_out(make_job: Callable[[], Job], args: argparse.Namespace, theme: str | None) -> int:
    if is_headless(args):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        return _in_foreground(make_job(), args)
    from critlab.tui.themes import check_theme

    check_theme(theme)
    path = launch_job(make_job())
    # Imported only now, so that the worker starts up meanwhile.
    from critlab.tui.app import show_live

    return show_live(path, theme, args.ascii)


def _in_foreground(job: Job, args: argparse.Namespace) -> int:
    interrupts = Interrupts()
    with ProgressDisplay(args.ascii) as display:
        session = run_job(job, interrupts, display)
    path = shlex.quote(str(job.live.path))
    if session.status in ("finished", "diverged"):
        tell(f"{session.message} Saved {path}".lstrip())
    else:
        tell(f"{session.message} Saved so far. To continue: critlab resume {path}")
    try:
        print_session(session, args.json)
    except OSError as error:
        if error.errno != errno.EIO:  # a closed terminal does not change how the run ended
            raise
    return EXIT_STATUS.get(session.status, interrupts.exit_status)
