"""`critlab replay [SESSION]`: a saved session on the screen, or printed."""

import argparse

from critlab.cli.flags import add_display_flags, add_session_argument, is_headless
from critlab.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_argument(parser, unset="browse them all")
    add_display_flags(parser)


def run(args: argparse.Namespace) -> int:
    from critlab.run.catalogue import find_session

    path = None if args.session is None else find_session(args.session)
    if not is_headless(args):
        from critlab.tui.app import show_replay

        return show_replay(path, args.theme, args.ascii)
    if path is None:
        raise InputError("The browser needs a terminal: name a SESSION from `critlab list`.")
    if path.is_dir():
        from critlab.cli.sweep import print_sweep

        return print_sweep(path, args.json)
    from critlab.cli.output import print_session
    from critlab.run.feed import load

    print_session(load(path), args.json)
    return 0
