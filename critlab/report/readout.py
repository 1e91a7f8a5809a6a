"""What a verdict says, in plain ASCII sentences. Show them as text, never as markup."""

import math

from critlab.diagnose.check.codes import CODES
from critlab.diagnose.progress import progress
from critlab.diagnose.rules import RULES
from critlab.diagnose.verdict import CHAOTIC_ABOVE, ORDERED_BELOW
from critlab.formatting import counted, number, option_value, percent, printable
from critlab.report.health import is_outdated, problems
from critlab.session.derived import expected_surviving, input_size
from critlab.session.measures import MEASURES, last_known, score_measure
from critlab.session.records import Alert, Finding, Session, Snapshot, Verdict

NO_VERDICT = "no verdict"

_RANGE = {
    "ordered": f"below {ORDERED_BELOW:g}",
    "critical": f"between {ORDERED_BELOW:g} and {CHAOTIC_ABOVE:g}",
    "chaotic": f"above {CHAOTIC_ABOVE:g}",
}


def title(finding: Finding) -> str:
    """A session from a later release may have a code that no rule here knows."""
    rule = RULES.get(finding.code) or CODES.get(finding.code)
    return rule.title if rule else printable(finding.code)


def place(finding: Finding) -> str:
    """'(dense4, from step 30)'."""
    since = f"from step {finding.step:,}" if finding.step else "from the start"
    return f"({since})" if finding.layer is None else f"({printable(finding.layer)}, {since})"


def meaning(finding: Finding) -> str:
    rule = RULES.get(finding.code) or CODES.get(finding.code)
    return rule.meaning if rule else ""


def alert_title(alert: Alert) -> str:
    """'Units are dead (dense4)', or that it has passed."""
    finding = alert.finding
    where = "" if finding.layer is None else f" ({printable(finding.layer)})"
    return f"{'Passed: ' if alert.passed else ''}{title(finding)}{where}"


def age(verdict: Verdict, step: int) -> str:
    """'as of step 1,200, 37 steps ago', for a run that has come to `step`."""
    if verdict.step is None:
        return ""
    ago = f", {counted(step - verdict.step, 'step')} ago" if step > verdict.step else ""
    return f"as of step {verdict.step:,}{ago}"


def is_forward_only(snapshot: Snapshot) -> bool:
    """As those of a sharded model are."""
    return bool(snapshot.q) and not snapshot.chi


def describe(session: Session) -> list[str]:
    """The network and its data in a few words."""
    config = session.config
    if session.origin == "model":
        file, data = (option_value(config.get(key)).rpartition("/")[2] for key in ("model", "data"))
        keywords = [option_value(config["set"])] if config.get("set") else []
        return [f"{file}:{option_value(config.get('builder'))}", *keywords, data]
    if session.origin != "built_in":
        model = [option_value(config["model"])] if "model" in config else []
        return [*model, counted(len(session.layers), "layer")] if session.layers else model
    shape = f"{config['arch']} x{config.get('depth')}" if config["arch"] != "lenet" else "lenet"
    data = option_value(config.get("data")).rpartition("/")[2]
    return [shape, option_value(config.get("activation")), data]


def facts(session: Session, snapshot: Snapshot, verdict: Verdict) -> list[str]:
    """What describes the network, whatever its health, most important first."""
    fault = range_fault(session, snapshot)
    if is_forward_only(snapshot):
        return [fault or "forward passes alone", *["no fault or warning"] * (not problems(verdict))]
    if last_known(snapshot.chi) is None:
        return [fault or "nothing finite was measured"]
    if verdict.phase is None:
        return [fault or "the gain was not measured"]
    gain, phase = f"net gain {number(verdict.net_gain)}", f"{verdict.phase} phase"
    if is_outdated(snapshot, verdict):
        return [f"net gain was {number(verdict.net_gain)} at step {snapshot.step:,}"]
    if fault:
        return [gain, fault]
    return [gain, phase, f"rank {verdict.rank}"] if verdict.rank else [gain, phase]


def headline(session: Session, snapshot: Snapshot, verdict: Verdict) -> str:
    """Health, then the top finding if there is one, then the facts."""
    top = [f"{title(finding)} {place(finding)}" for finding in problems(verdict)[:1]]
    parts = [*top, ", ".join(facts(session, snapshot, verdict))]
    return f"{verdict.health or NO_VERDICT}: {'; '.join(parts)}"


def range_fault(session: Session, snapshot: Snapshot) -> str:
    """'float32 overflows at layer 37', or nothing."""
    fault = snapshot.range_fault
    return f"float32 {fault.kind}s at layer {fault.layer + 1}" if fault else ""


def summary(session: Session, snapshot: Snapshot, verdict: Verdict) -> str:
    """The one paragraph that follows the findings."""
    sentences = [
        f"The last snapshot was at step {snapshot.step:,}."
        if is_outdated(snapshot, verdict)
        else "",
        _size_of_a_change(session, verdict),
        _surviving(session, snapshot),
        _moves(session, snapshot, _score(session, snapshot), "net_gain"),
    ]
    return " ".join(filter(None, sentences))


def details(session: Session, snapshot: Snapshot, verdict: Verdict) -> list[str]:
    """The paragraphs behind `?` and `--verbose`."""
    parts = (
        _phase(snapshot, verdict),
        _layers(session, snapshot, verdict),
        _rank(session, snapshot, verdict),
        _training(session, snapshot),
    )
    return list(filter(None, (" ".join(filter(None, sentences)) for sentences in parts)))


def _size_of_a_change(session: Session, verdict: Verdict) -> str:
    if verdict.net_gain is None:
        return ""
    if verdict.net_gain <= 0:
        return "No change of the input reaches the last layer."
    # The gain is a squared norm, so lengths change by its root.
    factor = math.sqrt(verdict.net_gain)
    if abs(factor - 1) < 0.05:
        change = "keeps its size"
    elif factor > 1:
        change = f"grows {number(factor, 2)} times"
    else:
        change = f"shrinks {number(1 / factor, 2)} times"
    relative = ", relative to the signal" if session.normalised else ""
    return f"A small change of the input {change} on the way through{relative}."


def _surviving(session: Session, snapshot: Snapshot) -> str:
    count = MEASURES["surviving"].value(session, snapshot)
    if not count:
        return ""
    return f"About {_directions(count)} of the input's {input_size(session):,} directions survive."


def _directions(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else number(count, 2)


def _score(session: Session, snapshot: Snapshot) -> str:
    score = score_measure(session)
    return score.key if score.value(session, snapshot) else "loss"


def _moves(session: Session, snapshot: Snapshot, *keys: str) -> str:
    first = session.snapshots[0]
    if snapshot.step <= first.step:
        return ""
    moves = []
    for measure in (MEASURES[key] for key in keys):
        before, after = (measure.value(session, at) for at in (first, snapshot))
        if before is not None and after is not None:
            moves.append(f"the {measure.name} from {measure.text(before)} to {measure.text(after)}")
    return f"Training took {' and '.join(moves)}." if moves else ""


def _phase(snapshot: Snapshot, verdict: Verdict) -> list[str]:
    if verdict.phase is None:
        return []
    sentences = [
        f"The phase is {verdict.phase}: the net gain is {number(verdict.net_gain)},"
        f" {_RANGE[verdict.phase]}."
    ]
    if snapshot.range_fault:
        sentences.append("It is taken at the last layer that float32 could hold.")
    if verdict.near_threshold:
        sentences.append("That is near the edge of the range.")
    sentences.append("The phase describes the function, and is no test of health.")
    if verdict.growth is not None:
        rate = f"Over the later half each layer multiplies the net gain by {number(verdict.growth)}"
        if depth := verdict.crossing_depth:
            rate += f"; at that rate it would leave the critical range at depth {depth:,}"
        sentences.append(rate + ".")
    return sentences


def _layers(session: Session, snapshot: Snapshot, verdict: Verdict) -> list[str]:
    sentences = []
    product, gain = (MEASURES[key].value(session, snapshot) for key in ("product", "gain"))
    if product is not None and len(session.layers) > 1:
        sentences.append(
            f"The cumulative product of raw chi, which counts widening, is {number(product)}."
        )
        if gain is not None:
            agrees = math.isclose(gain, product, rel_tol=0.1)
            remark = "about the same" if agrees else "since the layers are not independent"
            sentences.append(f"The raw gain measured through them is {number(gain)}, {remark}.")
    if (worst := verdict.worst_layer) is not None:
        chi = number(MEASURES["chi_per_unit"].values(session, snapshot)[worst])
        name = printable(session.layers[worst].name)
        sentences.append(f"Furthest from 1 is layer {worst + 1} ({name}), with chi {chi} per unit.")
    if session.normalised and snapshot.step:
        sentences.append(
            "A norm's scale can move chi from one block to the next and leave the function as it"
            " was, so trust the net gain and the singular values over any one layer."
        )
    return sentences


def _rank(session: Session, snapshot: Snapshot, verdict: Verdict) -> list[str]:
    surviving = [value for value in snapshot.surviving if value is not None]
    if verdict.rank is None or not surviving:
        return []
    first, last = _directions(surviving[0]), _directions(surviving[-1])
    sentences = [
        f"The rank {verdict.rank}: {first} directions survive the first layer, and {last} the last."
    ]
    if session.origin == "built_in":  # a user's blocks may be anything
        expected = _directions(max(1, expected_surviving(session, len(surviving))))
        sentences.append(f"Random ReLU layers of these widths would leave about {expected}.")
    return sentences


def _training(session: Session, snapshot: Snapshot) -> list[str]:
    sentences = [_moves(session, snapshot, "top_singular_value", "effective_rank")]
    if snapshot.step and (share := progress(session, snapshot)) is not None and share > 0:
        goal = "a training loss of 0" if _score(session, snapshot) == "loss" else "no errors"
        sentences.append(f"It has come {percent(share)} of the way from knowing nothing to {goal}.")
    return sentences
