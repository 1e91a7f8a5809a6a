"""`critlab sweep KEY=VALUES ...`: a grid of runs, of which only the missing ones are done."""

import argparse
import signal

from critlab.cli.flags import add_display_flags, add_run_options, is_headless, option_sources
from critlab.cli.output import exit_status, print_result
from critlab.config import OPTIONS, make_config
from critlab.formatting import tell
from critlab.report.progress import ProgressDisplay
from critlab.runs.interrupts import Interrupts
from critlab.session.live import LiveFile
from critlab.sweeps.coordinator import Coordinator, Settings, launch_sweep, prepare


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "critlab sweep KEY=VALUES ... [--seeds N] [OPTIONS]"
    parser.add_argument(
        "axes",
        metavar="KEY=VALUES",
        nargs="*",
        help="depth=1,3,5, or alpha=0.5:1.5:11 for 11 even steps, or lr=1e-4:1e-1:4:log. With"
        " --model, a keyword of your function can be a KEY too",
    )
    group = parser.add_argument_group("Sweep")
    group.add_argument(
        "--seeds", metavar="N", type=int, help="runs of each point, from --seed on [1]"
    )
    group.add_argument(
        "--out", metavar="DIR", dest="folder", help="the sweep's folder [a name in ./sessions]"
    )
    group.add_argument(
        "--workers", metavar="N", type=int, help="runs at once [one for each core or GPU]"
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    groups = add_run_options(
        parser, only=[name for name in OPTIONS if name not in ("out", "theme")]
    )
    groups["Preset"].add_argument(
        "--config", metavar="FILE", help="options from a TOML file or a session"
    )
    add_display_flags(parser)


def run(args: argparse.Namespace) -> int:
    sources = option_sources(args)
    theme = make_config(*({"theme": s["theme"]} for s in sources if "theme" in s)).theme
    if is_headless(args):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    else:
        from critlab.tui.themes import check_theme

        check_theme(theme)
    with ProgressDisplay(args.ascii) as display:
        live, settings, notes = prepare(
            args.axes,
            sources,
            seeds=args.seeds,
            out=args.folder,
            workers=args.workers,
            scheduler=args.scheduler,
            announce=display.announce,
        )
    for note in notes:  # now, since a label that was misread is worth a Ctrl+C
        tell(f"Note: {note}")
    if is_headless(args):
        return _in_foreground(live, settings, args)
    launch_sweep(live, settings)
    from critlab.tui.app import show_sweep

    return show_sweep(live.path.parent, theme, args.ascii)


def _in_foreground(live: LiveFile, settings: Settings, args: argparse.Namespace) -> int:
    interrupts = Interrupts()
    try:
        with ProgressDisplay(args.ascii, unit="run") as display:
            coordinator = Coordinator(live, settings, interrupts, display)
            coordinator.run()
        coordinator.raise_if_all_refused()
    finally:
        live.remove()
    tell(coordinator.ending("command"))
    print_result(coordinator.feed, args.json)
    return interrupts.exit_status if interrupts.pending else exit_status(coordinator.feed)
