"""critlab probe: one snapshot of a user's own model."""

import argparse
import contextlib
import sys

from critlab.cli.flags import add_run_options, option_sources
from critlab.cli.output import print_result
from critlab.config import OPTIONS
from critlab.errors import InputError
from critlab.formatting import tell
from critlab.session.storage import session_path

_DATA_OPTIONS = (
    "preset",
    "data",
    "label",
    "drop",
    "grid",
    "width",
    "n_train",
    "n_test",
    "split",
    "standardize",
)
_PROBE_OPTIONS = ("probes", "probe_inputs", "seed")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a .keras file, or package.module:function that returns a model or (model, inputs)",
    )
    parser.add_argument(
        "--layers",
        metavar="NAME",
        nargs="+",
        action="extend",
        help="names or patterns of the layers to measure [its blocks]",
    )
    parser.add_argument(
        "--input",
        metavar="NAME",
        help="of several inputs, the one to measure the gain from [the one its weights act on]",
    )
    parser.add_argument(
        "--training",
        action=argparse.BooleanOptionalAction,
        help="with dropout and batch statistics [a PyTorch model's own mode; on for Keras]",
    )
    parser.add_argument("--json", action="store_true", help="print only the session, as JSON")
    parser.add_argument("--verbose", action="store_true", help="print every layer and measure")
    parser.add_argument("--out", metavar="FILE.json", help="also save the session")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    add_run_options(parser, only=_DATA_OPTIONS + _PROBE_OPTIONS, probes="by the model's size")


def run(args: argparse.Namespace) -> int:
    from critlab.config import make_config
    from critlab.config.resolve import refuse_idle
    from critlab.models.loading import load_model, measure_on_data
    from critlab.models.model import OwnModel, make_choices
    from critlab.report.tables import show, snapshot_report
    from critlab.runs.inputs import checked_inputs, describe_inputs
    from critlab.runs.recorder import Recorder
    from critlab.session.claim import claim

    (options,) = option_sources(args)
    config = make_config(options)
    if "width" in options and (config.data, config.arch) != ("noise", "mlp"):
        raise InputError("--width has no effect here: it sizes the noise of --preset relu50.")
    refuse_idle(options, [config])
    choices = make_choices(
        layers=args.layers and [name for word in args.layers for name in word.split(",") if name],
        input=args.input,
        training=args.training,
        **{name: options[name] for name in _PROBE_OPTIONS if name in options},
    )
    about = {"model": args.model, "data": config.data}
    live = claim(args.out, about, overwrite=args.overwrite) if args.out else None
    # Whatever the user's own code prints must stay out of the JSON.
    with (
        Recorder(live) as recorder,
        contextlib.redirect_stdout(sys.stderr),
    ):
        model, inputs = load_model(args.model)
        if inputs is None or "data" in options:
            snapshot, session = measure_on_data(model, options, choices, tell)
        elif idle := [OPTIONS[name].flag for name in _DATA_OPTIONS if name in options]:
            raise InputError(f"{idle[0]} has no effect, since {args.model} gives its own inputs.")
        else:
            snapshot, session = OwnModel(model, inputs, choices).snapshot()
        session.config["model"] = args.model
        files = describe_inputs(session.config, live.path.parent if live else session_path("."))
        session.inputs = checked_inputs(files, session.config)
        recorder.begin(session)
        recorder.add(snapshot)
    if args.json:
        print_result(session, as_json=True)
    else:
        show(snapshot_report(session, snapshot, args.verbose))
    return 0
