"""`critlab sweep KEY=VALUES ...`: a grid of runs, of which only the missing ones are done."""

import argparse
import shlex
import signal

from critlab.cli.flags import add_display_flags, add_run_options, is_headless, option_sources
from critlab.cli.output import exit_status, print_result
from critlab.config import OPTIONS, make_config
from critlab.errors import InputError
from critlab.formatting import tell
from critlab.report.progress import ProgressDisplay
from critlab.runs.interrupts import Interrupts
from critlab.session.live import LiveFile
from critlab.sweeps.coordinator import Coordinator, Settings, check_scheduler, launch_sweep
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.plan import claim_folder, folder_for, plan_sweep

_MOST_WORKERS = 1024


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "critlab sweep KEY=VALUES ... [--seeds N] [OPTIONS]"
    parser.add_argument(
        "axes",
        metavar="KEY=VALUES",
        nargs="*",
        help="depth=1,3,5, or alpha=0.5:1.5:11 for 11 even steps, or lr=1e-4:1e-1:4:log",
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

    _check_place(args)
    sources = option_sources(args)
    place = make_config(
        *({k: v for k, v in s.items() if k in ("device", "theme")} for s in sources)
    )
    if is_headless(args):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    else:
        from critlab.tui.themes import check_theme

        check_theme(place.theme)
    with ProgressDisplay(args.ascii) as display:
        is_local = args.scheduler is None
        sweep = plan_sweep(args.axes, sources, args.seeds, display.announce, load_named=is_local)
        if not is_local:
            display.announce("Connecting to the scheduler")
            check_scheduler(args.scheduler)
    settings = Settings(
        seeds=sweep.seeds, device=place.device, workers=args.workers, scheduler=args.scheduler
    )
    folder = folder_for(sweep, args.folder)
    live = claim_folder(sweep, folder)
    for note in sweep.notes:  # now, since a label that was misread is worth a Ctrl+C
        tell(f"Note: {note}")
    if is_headless(args):
        return _in_foreground(live, settings, args)
    launch_sweep(live, settings)
    from critlab.tui.app import show_sweep

    return show_sweep(folder, place.theme, args.ascii)


def _check_place(args: argparse.Namespace) -> None:
    if args.folder == "":
        raise InputError("--out needs the name of a folder.")
    if args.workers is not None and args.scheduler is not None:
        raise InputError("--workers is for this machine: a cluster has its own. Give one of them.")
    if args.workers is not None and not 1 <= args.workers <= _MOST_WORKERS:
        raise InputError(f"--workers must be from 1 to {_MOST_WORKERS:,}, not {args.workers}.")


def _in_foreground(live: LiveFile, settings: Settings, args: argparse.Namespace) -> int:

    interrupts = Interrupts()
    try:
        with ProgressDisplay(args.ascii, unit="run") as display:
            coordinator = Coordinator(live, settings, interrupts, display)
            coordinator.run()
        _raise_if_all_refused(coordinator)
    finally:
        live.remove()
    feed = coordinator.feed
    folder = shlex.quote(str(feed.folder))
    if feed.complete:
        tell(f"Saved {folder}")
    elif all(outcome.complete or outcome.foreign for outcome in feed.outcomes):
        tell(f"Saved {folder}, but for the runs whose files hold other sessions.")
    else:
        why = interrupts.message if interrupts.pending else "Some runs did not finish."
        tell(f"{why} Saved so far in {folder}. The same command does the rest.")
    print_result(feed, args.json)
    return interrupts.exit_status if interrupts.pending else exit_status(feed)


def _raise_if_all_refused(coordinator: Coordinator) -> None:
    """Bad input that only the runs could find leaves nothing behind, as it does for one run."""

    refused = {path for path, result in coordinator.problems.items() if result.exit_status == 2}
    if len(refused) < len(coordinator.feed.outcomes):
        return
    whole = SweepFeed(coordinator.feed.folder)
    if all(outcome.path in refused and not outcome.history for outcome in whole.outcomes):
        for path in (*refused, whole.manifest):
            path.unlink(missing_ok=True)
    raise InputError(coordinator.problems[coordinator.feed.outcomes[0].path].problem)
