"""critlab check: whether a run would train, found without making it."""

import argparse

from critlab.cli.flags import add_run_options, option_sources
from critlab.config import given_config
from critlab.errors import InputError

FAILING = 4


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)["Place"].add_argument(
        "--overwrite", action="store_true", help="replace the --out file if it exists"
    )
    group = parser.add_argument_group("Check")
    group.add_argument(
        "--steps", metavar="N", type=int, help="steps of a trial [16, or more for tiny batches]"
    )
    group.add_argument("--json", action="store_true", help="print only the session, as JSON")
    group.add_argument("--verbose", action="store_true", help="also print every layer and measure")


def run(args: argparse.Namespace) -> int:
    from critlab.cli.output import print_result
    from critlab.report.progress import ProgressDisplay
    from critlab.runs.check.options import check_run
    from critlab.runs.check.search import FEWEST_STEPS
    from critlab.runs.compiling import announcing_compilation
    from critlab.runs.inputs import checked_inputs, describe_inputs
    from critlab.runs.recorder import Recorder
    from critlab.session.claim import claim
    from critlab.session.storage import session_path

    if args.steps is not None and args.steps < FEWEST_STEPS:
        raise InputError(f"--steps must be at least {FEWEST_STEPS}, not {args.steps}.")
    config = given_config(*option_sources(args))
    out = vars(args).get("out")  # not a --config file's, which is the run's own
    live = claim(out, config.to_dict(), overwrite=args.overwrite) if out else None
    with (
        Recorder(live) as recorder,
        ProgressDisplay(brief=True) as display,
        announcing_compilation(display.announce),
    ):
        session = check_run(config, args.steps, display.announce, display)
        files = describe_inputs(session.config, live.path.parent if live else session_path("."))
        session.inputs = checked_inputs(files, session.config)
        recorder.begin(session)
    print_result(session, args.json, args.verbose)
    return FAILING if session.verdict.health == "failing" else 0
