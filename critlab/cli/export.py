"""critlab export: sessions or a sweep as a page, a table, a figure, weights or a Keras model."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from critlab.cli.flags import add_export_flags
from critlab.cli.output import json_of
from critlab.config import input_files
from critlab.errors import InputError
from critlab.formatting import tell
from critlab.report import figures
from critlab.report.comparison import Comparison
from critlab.report.names import session_names
from critlab.runs.catalogue import find_sessions
from critlab.runs.feed import load
from critlab.session.claim import would_replace
from critlab.session.kinds import has_many_runs
from critlab.session.records import Session
from critlab.session.sharing import shared_session, shared_text, shared_verdict
from critlab.session.storage import CHECKPOINT, replacing, session_path
from critlab.sweeps.feed import SweepFeed

if TYPE_CHECKING:
    from critlab.report.tidy import Source

_FIGURES, _NETWORKS = (".svg", ".png", ".pdf"), (".npz", ".keras")
_KINDS = (".html", ".csv", *_FIGURES, ".json", *_NETWORKS)
_MOST_NAMES = 40


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sessions",
        metavar="SESSION",
        nargs="+",
        help="a file, a sweep, or a name in `critlab list`; several are compared",
    )
    add_export_flags(parser, required=True)


def run(args: argparse.Namespace) -> int:
    kind = Path(args.to).suffix.lower()
    target = session_path(args.to)
    _check_request(args, kind, target)
    paths = find_sessions(args.sessions, tell)
    sources = [SweepFeed(path) if has_many_runs(path) else load(path) for path in paths]
    for source, path in zip(sources, paths, strict=True):
        _check_target(args, target, path, _input_files(source))
        if isinstance(source, SweepFeed) and source.is_made_of(target):
            raise InputError(f"{args.to} is a part of this sweep: choose another --to.")
        if isinstance(source, Session) and not source.snapshots:
            raise InputError(f"{path} has no snapshots, so there is nothing to export.")
    first, *others = sources
    try:
        with replacing(target) as file:
            if kind == ".json" and not others:
                file.writelines(json_of(first))
            elif kind not in (".json", *_NETWORKS):
                _write(_shared(sources, paths, args.each), args, kind, paths, file)
            elif isinstance(first, Session) and not others:
                _write_network(first, paths[0], kind, file)
            else:
                what = "session or sweep" if kind == ".json" else "network"
                where = "" if others else f" in {paths[0]}"
                raise InputError(f"{kind} holds one {what}: name one of the sessions{where}.")
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. Choose another --to.") from None
    tell(f"Wrote {args.to}")
    return 0


def _check_request(args: argparse.Namespace, kind: str, target: Path) -> None:
    if kind not in _KINDS:
        raise InputError(f"--to must end in one of {', '.join(_KINDS)}, not {args.to!r}.")
    if args.plot is not None and kind not in _FIGURES:
        raise InputError("--plot chooses a figure: end the name of --to in .svg, .png or .pdf.")
    if args.table is not None and kind != ".csv":
        raise InputError("--table chooses a table: give --to a name that ends in .csv.")
    if target.name.endswith(CHECKPOINT):
        raise InputError(f"Names that end in {CHECKPOINT} belong to runs: choose another --to.")


def _input_files(source: Session | SweepFeed) -> set[tuple[str, str]]:
    """(option, file) for each of the user's files that its runs read."""
    if isinstance(source, Session):
        return set(input_files(source.config).items())
    runs = (source.sweep.options_at(point, source.folder) for point in source.sweep.points())
    files = [*map(input_files, runs), *(outcome.files for outcome in source.outcomes)]
    return {pair for each in files for pair in each.items()}


def _shared(sources: list[Session | SweepFeed], paths: list[Path], each: bool) -> "Source":
    """Without the user's folders and samples."""
    if isinstance(feed := sources[0], SweepFeed):
        files = [file for _, file in _input_files(feed)]
        for outcome in feed.outcomes:
            outcome.verdict = shared_verdict(outcome.verdict, files)
            outcome.message = shared_text(outcome.message, files)
        return feed
    sessions = [shared_session(source) for source in sources if isinstance(source, Session)]
    return Comparison.of(session_names(paths), sessions, each) if sessions[1:] else sessions[0]


def _check_target(
    args: argparse.Namespace, target: Path, path: Path, files: set[tuple[str, str]]
) -> None:
    for option, file in files:
        if would_replace(target, file):
            raise InputError(f"{args.to} is the --{option} of {path.name}: choose another --to.")
    if target == path or target in path.parents:
        raise InputError(f"{args.to} is the session itself: choose another --to.")
    if target.exists() and not (args.overwrite and target.is_file()):
        remedy = ", or add --overwrite" if target.is_file() else ""
        raise InputError(f"{args.to} already exists: choose another --to{remedy}.")


def _write(
    source: "Source", args: argparse.Namespace, kind: str, paths: list[Path], file: BinaryIO
) -> None:
    if kind == ".csv":
        from critlab.report.tidy import write_table

        return write_table(source, args.table, file)
    figures.require()
    name = "" if paths[1:] else session_names(paths)[0]
    if kind == ".html":
        from critlab.report.page.pages import page

        return file.writelines([page(source, name)])
    from critlab.report.figures.sheet import write_figure

    return write_figure(source, name, file, kind[1:], args.plot)


def _write_network(session: Session, path: Path, kind: str, file: BinaryIO) -> None:
    import numpy as np

    from critlab.diagnose.remedies import run_config
    from critlab.runs.trained import image_in_file, trained_arrays

    config = run_config(session)
    if config is None:
        raise InputError(f"{path} only measured your own model: it holds none of its weights.")
    if config.model and kind != ".npz":
        raise InputError(f"{path} is of a PyTorch model: export its weights as an .npz.")
    weights = trained_arrays(session, config, path, tell)
    if kind == ".npz":
        np.savez(file, **weights)  # type: ignore[arg-type]
        return
    from critlab.core.nn.network import Network
    from critlab.report.keras_export import to_keras, write_keras

    if "input.shape" not in weights:
        raise InputError("A Keras model scales its inputs itself: restore the data first.")
    height, width, channels = weights["input.shape"].tolist()
    network = Network(config, (height, width, channels), len(weights["head.bias"]))
    in_file = image_in_file(session, config) if height * width > 1 or config.grid else None
    model = to_keras(network, weights, *(in_file or ()))
    write_keras(model, file)
    names = [*map(str, weights.get("input.features", ()))]
    order = f": {', '.join(names[:_MOST_NAMES])}" if names else ""
    more = ", ..." if len(names) > _MOST_NAMES else ""
    shape = " x ".join(map(str, model.input_shape[1:]))
    tell(f"For each sample it takes {shape} values, unscaled as in the data{order}{more}")
