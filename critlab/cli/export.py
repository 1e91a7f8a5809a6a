"""critlab export: a session or a sweep as a table, a figure, weights or a Keras model."""

import argparse
import importlib.util
from pathlib import Path
from typing import BinaryIO

import msgspec

from critlab.cli.flags import add_session_argument
from critlab.cli.output import json_of
from critlab.config import input_files
from critlab.errors import InputError
from critlab.formatting import tell
from critlab.runs.catalogue import find_session
from critlab.runs.feed import load
from critlab.session.claim import would_replace
from critlab.session.kinds import has_many_runs
from critlab.session.records import Alert, Session
from critlab.session.sharing import shared_alerts, shared_snapshots, shared_verdict
from critlab.session.storage import CHECKPOINT, replacing, session_path
from critlab.sweeps.feed import SweepFeed

_FIGURES = (".svg", ".png", ".pdf")
_KINDS = (".csv", *_FIGURES, ".json", ".npz", ".keras")
_MOST_NAMES = 40


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_argument(parser)
    parser.add_argument(
        "--to",
        metavar="FILE",
        required=True,
        help="by its extension: .csv, .svg, .png, .pdf, .json, .npz (weights) or .keras",
    )
    parser.add_argument("--plot", metavar="NAME", help="one plot, such as chi [all on one sheet]")
    parser.add_argument(
        "--table",
        metavar="NAME",
        help="layers, findings, alerts, traces, spectrum or fan; of a sweep, runs, findings or"
        " curves [layers, runs]",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def run(args: argparse.Namespace) -> int:
    kind = Path(args.to).suffix.lower()
    target = session_path(args.to)
    _check_request(args, kind, target)
    path = find_session(args.session, tell)
    source = SweepFeed(path) if has_many_runs(path) else load(path)
    files = _input_files(source)
    _check_target(args, target, path, files)
    if isinstance(source, SweepFeed) and source.is_made_of(target):
        raise InputError(f"{args.to} is a part of this sweep: choose another --to.")
    if isinstance(source, Session) and not source.snapshots:
        raise InputError(f"{path} has no snapshots, so there is nothing to export.")
    _leave_out_private(source, [file for _, file in files])
    try:
        with replacing(target) as file:
            if kind == ".csv":
                _write_table(source, args.table, file)
            elif kind in _FIGURES:
                _write_figure(source, args.plot, kind[1:], path.stem, file)
            elif kind == ".json":
                file.writelines(json_of(source))
            elif isinstance(source, Session):
                _write_network(source, path, kind, file)
            else:
                raise InputError(f"A sweep has many networks: name one of the sessions in {path}.")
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


def _leave_out_private(source: Session | SweepFeed, files: list[str]) -> None:
    if isinstance(source, Session):
        source.snapshots = shared_snapshots(source)
        source.alerts = msgspec.convert(shared_alerts(source), list[Alert])
        source.verdict = shared_verdict(source.verdict, files)
    else:
        for outcome in source.outcomes:
            outcome.verdict = shared_verdict(outcome.verdict, files)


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


def _write_table(source: Session | SweepFeed, name: str | None, file: BinaryIO) -> None:
    from critlab.report.tidy import MAY_BE_EMPTY, SESSION_TABLES, SWEEP_TABLES, write_csv

    tables = SESSION_TABLES if isinstance(source, Session) else SWEEP_TABLES
    name = next(iter(tables)) if name is None else name
    if name not in tables:
        raise InputError(f"--table must be one of {', '.join(tables)} here, not {name!r}.")
    rows = (
        SESSION_TABLES[name](source) if isinstance(source, Session) else SWEEP_TABLES[name](source)
    )
    if write_csv(rows, file):
        return
    if name not in MAY_BE_EMPTY:
        raise InputError(f"Nothing was recorded for --table {name}.")
    file.write(",".join(MAY_BE_EMPTY[name]).encode() + b"\r\n")


def _write_figure(
    source: Session | SweepFeed, only: str | None, kind: str, name: str, file: BinaryIO
) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError("Figures need matplotlib, the `figures` extra: pip install matplotlib")
    from critlab.report.figures.sheet import write_session_figure, write_sweep_figure

    if isinstance(source, Session):
        write_session_figure(source, name, file, kind, only)
    else:
        write_sweep_figure(source, file, kind, only)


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
