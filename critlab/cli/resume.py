"""`critlab resume SESSION`: continue a run from its checkpoint."""

import argparse

from critlab.cli.flags import add_display_flags, add_session_argument
from critlab.cli.running import carry_out
from critlab.config import OPTIONS
from critlab.formatting import tell
from critlab.runs.catalogue import find_session
from critlab.runs.task import resumed_task


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_argument(parser)
    parser.add_argument("--epochs", metavar="N", help="epochs in all, counting those done")
    parser.add_argument("--device", metavar=OPTIONS["device"].metavar, help="where to go on")
    add_display_flags(parser)


def run(args: argparse.Namespace) -> int:

    path = find_session(args.session, tell)
    return carry_out(
        lambda: resumed_task(path, epochs=args.epochs, device=args.device), args, args.theme
    )
