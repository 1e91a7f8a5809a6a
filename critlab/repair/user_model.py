"""`critlab.tune`: a new start for a user's model, undone if anything goes wrong."""

import contextlib
from typing import get_args

import msgspec

from critlab.config.option import did_you_mean
from critlab.errors import InputError
from critlab.models.model import OwnModel, blaming_the_model
from critlab.models.replicas import replicas_of
from critlab.repair.attempts import Attempts, Method, Outcome
from critlab.repair.auto import least_change
from critlab.session.records import Session, Snapshot


def tune_model(model: OwnModel, method: Method = "auto") -> tuple[Snapshot, Session]:
    """The tuned model's snapshot, and its session with what was done.

    In a job of several processes, every replica gets the weights that rank 0 finds.
    """
    if method not in (methods := get_args(Method)):
        hint = did_you_mean(str(method), methods)
        raise InputError(f"Unknown method {method!r}: use {', '.join(methods)}.{hint}")
    replicas = replicas_of(model)
    with contextlib.ExitStack() as undo:
        with replicas.all_or_none(), blaming_the_model():
            attempts = Attempts(model)
            undo.callback(attempts.undo)
            found = None
            if replicas.rank == 0:
                found = least_change(attempts) if method == "auto" else attempts.asked_for(method)
            shared = replicas.from_first(found and msgspec.to_builtins(found.outcome))
            outcome = msgspec.convert(shared, Outcome)
            if outcome.repair.changed:
                attempts.keep_originals()
                replicas.share_weights()
            snapshot, session = (found.snapshot, found.session) if found else model.snapshot()
        undo.pop_all()
    session.repair, session.scales = outcome.repair, outcome.scales
    session.notes += outcome.notes
    return snapshot, session
