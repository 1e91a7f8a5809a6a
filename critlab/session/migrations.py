"""Brings a session of an earlier format up to the present one, as it is loaded."""

from typing import get_args

from critlab.session.records import FORMAT, Origin, Session


def migrate(session: Session) -> None:
    if session.format == 1:
        _from_format_1(session)
    session.format = FORMAT


def _from_format_1(session: Session) -> None:
    framework = session.config.get("framework", "")
    if "preset" in session.config:
        session.origin = "built_in"
    elif framework in get_args(Origin):
        session.origin = framework
