"""`critlab doctor`: say which device would be used and why, and check its results."""

import argparse

from critlab.config.schema import OPTIONS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="auto, cpu, gpu or gpu:N, as for a run (default: auto)"
    )


def run(args: argparse.Namespace) -> int:
    device = OPTIONS["device"].parse(args.device)

    from critlab.runs.doctor import examine

    healthy = examine(device, lambda heading, line: print(f"{heading:<17}{line}", flush=True))
    return 0 if healthy else 1
