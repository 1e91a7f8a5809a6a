"""`critlab resume SESSION`: continue a run from its checkpoint."""

import argparse

from critlab.cli.flags import add_display_flags, add_session_argument, confirm_code
from critlab.cli.running import carry_out
from critlab.config import OPTIONS, make_config
from critlab.formatting import tell
from critlab.runs.catalogue import find_session
from critlab.runs.feed import Feed
from critlab.runs.task import resumed_task, session_options


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_argument(parser)
    parser.add_argument("--epochs", metavar="N", help="epochs in all, counting those done")
    parser.add_argument("--device", metavar=OPTIONS["device"].metavar, help="where to go on")
    add_display_flags(parser)


def run(args: argparse.Namespace) -> int:
    path = find_session(args.session, tell)
    if (session := Feed(path, skim=True).session).origin == "model":
        confirm_code(make_config(session_options(session, path)), args)
    return carry_out(
        lambda: resumed_task(path, epochs=args.epochs, device=args.device), args, args.theme
    )
