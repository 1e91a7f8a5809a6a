"""Brings a session of an earlier format up to the present one, as it is loaded."""

from pathlib import Path
from typing import get_args

from critlab.config import OPTIONS, input_files
from critlab.session.inputs import describe_input, locate_moved
from critlab.session.records import FORMAT, Origin, Session, Structure


def migrate(session: Session, folder: Path) -> None:
    if session.format == 1:
        _from_format_1(session)
        _describe_inputs(session, folder)
    if session.origin == "built_in" and "preset" in session.config:
        # A new option's default is what runs did before it.
        session.config |= {n: o.default for n, o in OPTIONS.items() if n not in session.config}
    session.format = FORMAT


def _describe_inputs(session: Session, folder: Path) -> None:
    for name, file in input_files(session.config).items():
        session.config[name] = locate_moved(file, folder)
        session.inputs[name] = describe_input(session.config[name], folder)


def _from_format_1(session: Session) -> None:
    framework = session.config.get("framework", "")
    if "preset" in session.config:
        session.origin = "built_in"
    elif framework in get_args(Origin):
        session.origin = framework
    if session.origin == "built_in":
        skips = range(1, len(session.layers)) if session.config.get("residual") else ()
        session.structure = Structure(skips=list(skips), input_stage=True)
