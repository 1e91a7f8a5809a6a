"""The least change that clears a model's findings."""

import contextlib
from collections.abc import Iterator

from critlab.diagnose.rules import RULES
from critlab.errors import InputError
from critlab.repair.attempts import Attempt, Attempts, Outcome
from critlab.repair.inspection import sign_of_training
from critlab.session.measures import last_known
from critlab.session.records import Finding, Repair, RepairKind

# Scaling by the measured gain comes last: it does less, but needs no knowledge of the layers.
_LADDER: tuple[RepairKind, ...] = ("mend", "rescale", "isometric", "scale")
# No weights mend these.
_STRUCTURAL = {"cut_gradient", "wrong_derivative", "samples_mix", "heavy_dropout", "equal_inputs"}
# Findings leave a wide margin for what may train. A repair that only just clears them is not kept
# if the next does better.
_KEPT_GEOMETRY = 0.7  # by CKA


def least_change(attempts: Attempts) -> Attempt:
    given = attempts.as_given
    if not _troubles(given):
        return _left_alone(attempts, "none", "the model is healthy")
    codes = {finding.code for finding in _troubles(given)}
    if codes <= _STRUCTURAL or "equal_inputs" in codes:
        return _left_alone(attempts, "none", "weights cannot mend what was found")
    if sign := sign_of_training(attempts.layers.layers):
        why = (
            f"the model looks trained, since {sign}. Freeze what is trained and tune the rest, or"
            ' pass method="isometric" to start afresh'
        )
        return _left_alone(attempts, "trained", why)

    best = latest = given
    for kind in _LADDER:
        if kind == "scale" and not _badness(best)[0]:
            break
        with contextlib.suppress(InputError):  # there may be nothing that it can change
            latest = attempts.run(kind)
            best = min(best, latest, key=_badness)
        if _badness(best) == (0, 0):
            break
    if _badness(best)[0] == _badness(given)[0]:
        attempts.undo()
        return _left_alone(attempts, "none", "no weights that were tried did better")
    if best is not latest:
        attempts.run(best.outcome.repair.kind)
    return _with_advice(best, given)


def _troubles(attempt: Attempt) -> list[Finding]:
    return [finding for finding in attempt.verdict.findings if finding.severity != "note"]


def _badness(attempt: Attempt) -> tuple[int, float]:
    """Its worst finding that weights can mend, and how much of the inputs' geometry it lacks."""
    severities = {each.severity for each in _troubles(attempt) if each.code not in _STRUCTURAL}
    worst = 2 if "fault" in severities or not attempt.verdict.health else len(severities)
    return worst, max(0, _KEPT_GEOMETRY - (last_known(attempt.snapshot.cka) or 0))


def _left_alone(attempts: Attempts, kind: RepairKind, why: str) -> Attempt:
    given, outcome = attempts.as_given, Outcome(Repair(kind=kind), [f"Nothing was changed: {why}."])
    attempt = Attempt(given.snapshot, given.session, outcome)
    return attempt if kind == "trained" else _with_advice(attempt, given)


def _with_advice(attempt: Attempt, given: Attempt) -> Attempt:
    attempt.outcome.notes += _advice(attempt, given)
    return attempt


def _advice(attempt: Attempt, given: Attempt) -> Iterator[str]:
    remaining = _troubles(attempt)
    # The first weights can make up for the inputs' scale, but then one rate cannot suit all layers.
    hidden = [each for each in _troubles(given) if each.code == "input_scale"]
    for finding in remaining[:1] + [each for each in hidden if each not in remaining[:1]]:
        yield f"Still to do ({RULES[finding.code].title.lower()}): {finding.remedy}"
