"""`critlab attach [SESSION]`: watch a live run."""

import argparse
import time

from critlab.cli.flags import add_display_flags, add_session_argument, is_headless
from critlab.cli.output import exit_status, print_result
from critlab.diagnose import alerts
from critlab.formatting import tell
from critlab.report.progress import ProgressDisplay
from critlab.runs.catalogue import find_session, only_live_run
from critlab.runs.feed import Feed
from critlab.session.kinds import has_many_runs
from critlab.session.live import Progress
from critlab.session.records import Alert
from critlab.sweeps.feed import SweepFeed


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_argument(parser, unset="the one live run")
    add_display_flags(parser)


def run(args: argparse.Namespace) -> int:
    path = only_live_run() if args.session is None else find_session(args.session, tell)
    if is_headless(args):
        return _follow(SweepFeed(path) if has_many_runs(path) else Feed(path), args)
    from critlab.tui.app import show_live, show_sweep

    show = show_sweep if has_many_runs(path) else show_live
    return show(path, args.theme, args.ascii, attached=True)


def _follow(feed: Feed | SweepFeed, args: argparse.Namespace) -> int:
    """Print what `--batch` would have. Ctrl+C ends only the watching."""
    with ProgressDisplay(args.ascii, unit="step" if isinstance(feed, Feed) else "run") as display:
        said: set[Alert] = set()
        while True:
            for alert in feed.session.alerts if isinstance(feed, Feed) else []:
                if alert not in said:
                    said.add(alert)
                    display(Progress(alert=alerts.line(alert)))
            if not feed.alive:
                break
            display(feed.progress)
            time.sleep(0.1)
            feed.poll()
    if isinstance(feed, Feed):
        feed.catch_up()
        if feed.error:
            raise feed.error
    result = feed.session if isinstance(feed, Feed) else feed
    print_result(result, args.json, args.verbose)
    return exit_status(result)
