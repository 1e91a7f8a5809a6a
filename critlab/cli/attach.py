"""`critlab attach [SESSION]`: watch a live run."""

import argparse
import time
from pathlib import Path

from critlab.cli.flags import add_display_flags, add_session_argument, is_headless


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_argument(parser, unset="the one live run")
    add_display_flags(parser)


def run(args: argparse.Namespace) -> int:
    from critlab.run.catalogue import find_session, only_live_run

    path = only_live_run() if args.session is None else find_session(args.session)
    if is_headless(args) and path.is_dir():
        from critlab.cli.sweep import follow_sweep

        return follow_sweep(path, args)
    if is_headless(args):
        return _follow(path, args)
    from critlab.tui.app import show_live, show_sweep

    show = show_sweep if path.is_dir() else show_live
    return show(path, args.theme, args.ascii, attached=True)


def _follow(path: Path, args: argparse.Namespace) -> int:
    """Print what `--batch` would have. Ctrl+C ends only the watching."""
    from critlab.cli.output import print_session
    from critlab.cli.running import EXIT_STATUS
    from critlab.report.progress import ProgressDisplay
    from critlab.run.feed import Feed
    from critlab.session.live import LIVE_STATES

    feed = Feed(path)
    with ProgressDisplay(args.ascii) as display:
        while feed.state in LIVE_STATES:
            display(feed.progress)
            time.sleep(0.1)
            feed.poll()
    feed.catch_up()
    if feed.error:
        raise feed.error
    print_session(feed.session, args.json)
    return EXIT_STATUS.get(feed.session.status, 0)
