"""The least change that clears a model's findings."""

from critlab.diagnose.rules import RULES
from critlab.diagnose.rules.wiring import has_fixed_output
from critlab.errors import InputError
from critlab.repair.attempts import Attempt, Attempts, Outcome
from critlab.repair.inspection import is_mostly_degenerate, sign_of_training
from critlab.session.measures import last_known
from critlab.session.records import Finding, Repair, RepairKind

# Scaling by the measured gain comes last: it does less, but needs no knowledge of the layers.
_LADDER: tuple[RepairKind, ...] = ("mend", "rescale", "isometric", "scale")
# No weights mend these.
_STRUCTURAL = {
    "cut_gradient",
    "unregistered_layers",
    "wrong_derivative",
    "samples_mix",
    "heavy_dropout",
    "equal_inputs",
}

# Findings leave a wide margin for what may train, so a start that only just clears them has a cost
# too: the CKA with the inputs that it lacks, and more if its inputs hardly differ any longer.
_KEPT_GEOMETRY, _FAINT, _FAINT_COST = 0.6, 0.01, 0.3
_WARNING_COST, _FAULT_COST = 0.5, 1.1
_WORTH = 0.1  # what a greater change must save
_TIE, _POOR = 0.05, 0.5  # costs
_SCRAMBLED = 0.4  # a CKA at which about half of the repaired plain stacks train
# Once every weight is rescaled anyway, a plain stack this deep trains better as an isometry even
# where the two read alike.
_PLAIN_DEPTH = 4


def least_change(attempts: Attempts) -> Attempt:
    given, is_healthy = attempts.as_given, not _troubles(attempts.as_given)
    codes = {finding.code for finding in _troubles(given)}
    # Norms and bounded activations hide weights that are far too large from every finding.
    hidden = given.oddity if codes <= _STRUCTURAL - {"equal_inputs"} else None
    is_hopeless = "equal_inputs" in codes or has_fixed_output(given.session)
    if not hidden and (codes <= _STRUCTURAL or is_hopeless):
        return _with_advice(_left_alone(given, "none", _nothing_to_mend(is_healthy)), given)
    if sign := sign_of_training(attempts.layers.layers):
        if hidden:
            return _with_advice(_left_alone(given, "none", _nothing_to_mend(is_healthy)), given)
        why = (
            f"the model looks trained, since {sign}. Freeze what is trained and tune the rest, or"
            ' pass method="isometric" to start afresh'
        )
        return _left_alone(given, "trained", why)

    best, is_void = given, is_mostly_degenerate(attempts.layers.layers)
    in_place: Attempt | None = given
    for kind in _LADDER:
        is_favoured = (best.outcome.repair.kind, kind) == ("rescale", "isometric")
        is_favoured = is_favoured and attempts.roles.depth >= _PLAIN_DEPTH
        # Where most weights had to be drawn anew, none of the user's start is left to spare.
        is_favoured |= (best.outcome.repair.kind, kind) == ("mend", "rescale") and is_void
        if _cost(best) < (_FAULT_COST if kind == "scale" else _WORTH) and not is_favoured:
            break
        try:
            in_place = attempts.run(kind)
        except InputError:  # there may be nothing that it can change
            in_place = None
        # Where a small change leaves much to be desired, a fuller one need only do as well.
        is_favoured |= kind != "scale" and _cost(best) >= (_FAULT_COST if best is given else _POOR)
        limit = _cost(best) + (_TIE if is_favoured else -_WORTH)
        if in_place and in_place.outcome.repair.changed and _cost(in_place) <= limit:
            best = in_place
    if best is given:
        attempts.undo()
        why = "no weights that were tried did better"
        return _with_advice(_left_alone(given, "none", why), given)
    if best is not in_place:
        attempts.run(best.outcome.repair.kind)
    if hidden:
        best.outcome.notes.insert(0, f"No finding shows it, but {hidden}.")
    if attempts.roles.depth >= _PLAIN_DEPTH and not _troubles(best) and _cka(best) < _SCRAMBLED:
        best.outcome.notes.append(
            "Left to do, if it still does not train: put skips around the layers. No start that was"
            " tried carries much of the inputs through them."
        )
    return _with_advice(best, given)


def _nothing_to_mend(is_healthy: bool) -> str:
    return "the model is healthy" if is_healthy else "no weights mend what was found"


def _cka(attempt: Attempt) -> float:
    return last_known(attempt.snapshot.cka) or 0


def _troubles(attempt: Attempt) -> list[Finding]:
    return [finding for finding in attempt.verdict.findings if finding.severity != "note"]


def _cost(attempt: Attempt) -> float:
    is_evened = attempt.outcome.repair.evens_out_inputs
    excused = _STRUCTURAL | {"input_scale"} if is_evened else _STRUCTURAL
    severities = {each.severity for each in _troubles(attempt) if each.code not in excused}
    # The geometry of uneven inputs is that of one column, and not worth keeping.
    cost = 0 if is_evened else _KEPT_GEOMETRY - min(max(_cka(attempt), 0), _KEPT_GEOMETRY)
    if attempt.oddity:
        cost += _WARNING_COST
    if (last_known(attempt.snapshot.variation) or 0) < _FAINT:
        cost += _FAINT_COST
    if "fault" in severities or not attempt.verdict.health:
        return cost + _FAULT_COST
    return cost + (_WARNING_COST if severities else 0)


def _left_alone(given: Attempt, kind: RepairKind, why: str) -> Attempt:
    outcome = Outcome(Repair(kind=kind), [f"Nothing was changed: {why}."])
    return Attempt(given.snapshot, given.session, outcome)


def _with_advice(attempt: Attempt, given: Attempt) -> Attempt:
    """The first weights can make up for the inputs' scale, but no rate then suits all layers."""
    left = {each.code: each for each in _troubles(given) if each.code == "input_scale"}
    for index, finding in enumerate(_troubles(attempt)):
        if not index or finding.code in _STRUCTURAL:
            left[finding.code] = finding
    for code, finding in left.items():
        advice = f"Left to do ({RULES[code].title.lower()}): {finding.remedy}"
        if code == "input_scale" and attempt.outcome.repair.changed:
            advice += " Then build the model anew, since these weights suit the inputs as they are."
        attempt.outcome.notes.append(advice)
    return attempt
