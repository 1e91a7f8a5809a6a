"""`critlab compare A B ...`: sessions overlaid, with the options that differ."""

import argparse

from critlab.cli.flags import add_display_flags, is_headless
from critlab.errors import InputError
from critlab.formatting import tell
from critlab.runs.catalogue import find_session
from critlab.runs.feed import load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sessions", metavar="SESSION", nargs="+", help="files, or names in `critlab list`"
    )
    add_display_flags(parser, json=False)


def run(args: argparse.Namespace) -> int:

    if len(args.sessions) < 2:
        raise InputError("Name at least two sessions to compare. `critlab list` shows them.")
    paths = [find_session(name, tell) for name in args.sessions]
    if not is_headless(args):
        from critlab.tui.app import show_compare

        return show_compare(paths, args.theme, args.ascii)
    from critlab.report.compare import comparison
    from critlab.report.tables import show

    show(comparison({name: load(path) for name, path in zip(args.sessions, paths, strict=True)}))
    return 0
