"""`critlab compare A B ...`: sessions overlaid, with the options that differ."""

import argparse

from critlab.cli.flags import add_display_flags, add_export_flags, is_headless
from critlab.errors import InputError
from critlab.formatting import tell
from critlab.runs.catalogue import find_sessions
from critlab.runs.feed import load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sessions", metavar="SESSION", nargs="+", help="files, or names in `critlab list`"
    )
    add_export_flags(parser, required=False)
    add_display_flags(parser, json=False)


def run(args: argparse.Namespace) -> int:
    if len(args.sessions) < 2:
        raise InputError("Name at least two sessions to compare. `critlab list` shows them.")
    if args.to is not None:
        from critlab.cli import export

        return export.run(args)
    if args.plot is not None or args.table is not None or args.overwrite:
        raise InputError("--plot, --table and --overwrite are for an export: add --to FILE.")
    paths = find_sessions(args.sessions, tell)
    if not is_headless(args):
        from critlab.tui.app import show_compare

        return show_compare(paths, args.theme, args.ascii, args.each)
    from critlab.report.compare import comparison_report
    from critlab.report.comparison import Comparison
    from critlab.report.names import session_names
    from critlab.report.tables import show

    sessions = [load(path) for path in paths]
    show(comparison_report(Comparison.of(session_names(paths), sessions, args.each)))
    return 0
