"""`critlab [OPTIONS]`: a new run."""

import argparse

from critlab.cli.flags import add_display_flags, add_run_options, option_sources
from critlab.config import given_config


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)["Place"].add_argument(
        "--overwrite", action="store_true", help="replace the --out file if it exists"
    )
    add_display_flags(parser)


def run(args: argparse.Namespace) -> int:
    from critlab.cli.running import carry_out
    from critlab.runs.task import fresh_task

    config = given_config(*option_sources(args))
    return carry_out(lambda: fresh_task(config, overwrite=args.overwrite), args, config.theme)
