"""`critlab replay [SESSION]`: a saved session on the screen, or printed."""

import argparse

from critlab.cli.flags import add_display_flags, add_session_argument, is_headless
from critlab.cli.output import print_result
from critlab.errors import InputError
from critlab.formatting import tell
from critlab.runs.catalogue import find_session
from critlab.runs.feed import load
from critlab.session.kinds import has_many_runs
from critlab.sweeps.feed import SweepFeed


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_argument(parser, unset="browse them all")
    add_display_flags(parser)


def run(args: argparse.Namespace) -> int:

    path = None if args.session is None else find_session(args.session, tell)
    if not is_headless(args):
        from critlab.tui.app import show_replay

        return show_replay(path, args.theme, args.ascii)
    if path is None:
        raise InputError("The browser needs a terminal: name a SESSION from `critlab list`.")
    print_result(SweepFeed(path) if has_many_runs(path) else load(path), args.json, args.verbose)
    return 0
