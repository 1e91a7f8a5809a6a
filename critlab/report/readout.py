"""What a snapshot says, in plain ASCII sentences. Show them as text, never as markup."""

import math

from critlab.diagnose.advice import advice
from critlab.diagnose.course import Course
from critlab.diagnose.verdict import CHAOTIC_ABOVE, ORDERED_BELOW, phase_of
from critlab.formatting import counted, number, percent, printable
from critlab.session.derived import (
    chi_per_unit,
    cumulative_product,
    expected_surviving,
    gain_per_unit,
    input_size,
)
from critlab.session.measures import MEASURES, last_known
from critlab.session.records import Phase, Session, Snapshot

_RANGE = {
    "ordered": f"below {ORDERED_BELOW:g}",
    "critical": f"between {ORDERED_BELOW:g} and {CHAOTIC_ABOVE:g}",
    "chaotic": f"above {CHAOTIC_ABOVE:g}",
}
_CONSEQUENCE = {
    "ordered": "Different inputs come to look alike, and gradients vanish on the way back.",
    "critical": "Signals and gradients pass through the whole depth.",
    "chaotic": "Nearby inputs are driven apart, and gradients explode on the way back.",
}


def readout(session: Session, snapshot: Snapshot) -> tuple[list[str], str | None]:
    """Paragraphs on the phase, the layers, the rank and training, and a command that may help."""
    course = Course.up_to(session, snapshot)
    parts = (_phase(course), _layers(course), _rank(course), _training(course))
    paragraphs = [" ".join(sentences) for sentences in parts if sentences]
    remedy = advice(course)
    return paragraphs + remedy[:1], remedy[1] if len(remedy) > 1 else None


def headline(session: Session, snapshot: Snapshot) -> str:
    word, facts = headline_parts(session, snapshot)
    return f"{word}: {', '.join(facts)}"


def headline_parts(session: Session, snapshot: Snapshot) -> tuple[str, list[str]]:
    """The phase, if there is one, and a few short facts."""
    course = Course.up_to(session, snapshot)
    verdict = course.verdict
    if verdict.phase is None:
        return "no verdict", [range_fault(session, snapshot) or "the gain was not measured"]
    phase = f"{verdict.phase} by sharpening" if course.sharpened else verdict.phase
    facts = [f"net gain {number(verdict.net_gain)}"]
    if snapshot.range_fault:
        facts.append(range_fault(session, snapshot))
    elif verdict.rank:
        facts.append(f"rank {verdict.rank}")
    return phase, facts


def range_fault(session: Session, snapshot: Snapshot) -> str:
    """'float32 overflows at layer 37', or nothing."""
    fault = snapshot.range_fault
    return f"float32 {fault.kind}s at layer {fault.layer + 1}" if fault else ""


def _layer(session: Session, index: int) -> str:
    return f"layer {index + 1} ({printable(session.layers[index].name)})"


def _phase(course: Course) -> list[str]:
    session, verdict, fault = course.session, course.verdict, course.now.range_fault
    sentences = []
    if fault:
        sentences.append(f"float32 {fault.kind}s at {_layer(session, fault.layer)}.")
    if verdict.phase is None or verdict.net_gain is None:
        return [*sentences, _why_no_verdict(course)]
    if fault:
        sentences.append("The verdict is on the layers before it.")
    opening = f"{verdict.phase.capitalize()} at this depth: the net gain is"
    sentences.insert(0, f"{opening} {number(verdict.net_gain)}, {_RANGE[verdict.phase]}.")
    sentences.insert(1, _size_of_a_change(verdict.net_gain, session.normalised))
    if not course.learned and verdict.net_gain:
        sentences.insert(2, _consequence(course, verdict.phase))
    if verdict.near_threshold:
        threshold = CHAOTIC_ABOVE if verdict.net_gain > 1 else ORDERED_BELOW
        sentences.append(f"That is near the threshold of {threshold:g}, so the call is close.")
    return sentences + _growth(course)


def _consequence(course: Course, phase: Phase) -> str:
    # Where the net gain is relative to the signal, the gradients themselves may do otherwise.
    gain = last_known(gain_per_unit(course.session, course.now))
    if phase == "critical" or gain is None or phase_of(gain) == phase:
        return _CONSEQUENCE[phase]
    pace = "The signal outgrows it" if phase == "ordered" else "It outgrows the signal"
    return f"{pace}: the gain per unit, taken by itself, is {number(gain)}."


def _why_no_verdict(course: Course) -> str:
    if all(chi is None for chi in course.now.chi):
        return "No verdict: nothing finite was measured at this step."
    return "No verdict: the gain from the input was not measured."


def _size_of_a_change(net_gain: float, normalised: bool) -> str:
    if net_gain <= 0:
        return "No change of the input reaches the output: the network is dead."
    # The gain is a squared norm, so lengths change by its root.
    factor = math.sqrt(net_gain)
    if abs(factor - 1) < 0.05:
        change = "keeps its size"
    elif factor > 1:
        change = f"grows {number(factor, 2)} times"
    else:
        change = f"shrinks {number(1 / factor, 2)} times"
    relative = ", relative to the signal" if normalised else ""
    return f"A small change of the input {change} on the way through{relative}."


def _growth(course: Course) -> list[str]:
    growth, depth = course.verdict.growth, course.verdict.crossing_depth
    if growth is None:
        return []
    rate = f"Over the later half each layer multiplies the net gain by {number(growth)}"
    if depth is None:
        return [rate + "."]
    phase = "chaotic" if growth > 1 else "ordered"
    return [f"{rate}; at that rate it would be {phase} at depth {depth:,}."]


def _layers(course: Course) -> list[str]:
    session, snapshot, worst = course.session, course.now, course.verdict.worst_layer
    sentences = _product(session, snapshot) if len(session.layers) > 1 else []
    if worst is None:
        return sentences
    chi = number(chi_per_unit(session, snapshot)[worst])
    if len(session.layers) == 1:
        return [f"The one layer has chi {number(snapshot.chi[0])}, or {chi} per unit."]
    sentences.append(f"Furthest from 1 is {_layer(session, worst)}, with chi {chi} per unit.")
    if session.normalised and course.trained:
        sentences.append(
            "A norm gain can move chi from one block to the next and leave the function as it"
            " was, so trust the net gain and the singular values over any one layer."
        )
    return sentences


def _product(session: Session, snapshot: Snapshot) -> list[str]:
    products = [value for value in cumulative_product(snapshot.chi) if value is not None]
    if not products:
        return []
    depth, product = len(products), products[-1]
    whose = "the layers'" if depth == len(session.layers) else f"the first {depth} layers'"
    sentences = [f"The product of {whose} raw chi is {number(product)}."]
    per_unit = cumulative_product(chi_per_unit(session, snapshot))[depth - 1]
    if product and per_unit and not math.isclose(product, per_unit, rel_tol=0.01):
        widening = product / per_unit
        cause = (
            f"A factor of {number(widening)} in it is only widening"
            if widening > 1
            else f"Narrowing alone divides it by {number(1 / widening)}"
        )
        sentences.append(f"{cause}: per unit it is {number(per_unit)}.")
    gain = MEASURES["gain"].values(session, snapshot)[depth - 1]
    if product and gain is not None:
        agrees = math.isclose(gain, product, rel_tol=0.1)
        remark = "about the same" if agrees else "because the layers are not independent"
        sentences.append(f"The raw gain measured through them is {number(gain)}, {remark}.")
    return sentences


def _rank(course: Course) -> list[str]:
    session, rank = course.session, course.verdict.rank
    surviving = [value for value in course.now.surviving if value is not None]
    if rank is None:
        return []
    count = f"about {_directions(surviving[-1])} of the input's {input_size(session):,} directions"
    earlier = (
        f", from {_directions(surviving[0])} after the first layer" if len(surviving) > 1 else ""
    )
    sentences = [f"The rank {rank}: {count} survive{earlier}."]
    if session.origin == "built_in":  # a user's blocks may be anything
        expected = _directions(max(1, expected_surviving(session, len(surviving))))
        sentences.append(f"Random ReLU layers of these widths would leave about {expected}.")
    return sentences


def _directions(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else number(count, 2)


def _training(course: Course) -> list[str]:
    sentences = []
    if course.trained:
        session, first, now = course.session, course.first, course.now
        top = MEASURES["top_singular_value"].value
        moves = [
            f"{name} from {show(before)} to {show(after)}"
            for name, show, before, after in (
                ("accuracy", percent, first.accuracy, now.accuracy),
                ("the net gain", number, course.start.net_gain, course.verdict.net_gain),
                ("the top singular value", number, top(session, first), top(session, now)),
                ("the effective rank", number, first.effective_rank, now.effective_rank),
            )
            if before is not None and after is not None
        ]
        if course.verdict.phase is None:
            before, after = (last_known(cumulative_product(s.chi)) for s in (first, now))
            if before is not None and after is not None:
                moves.append(f"the product from {number(before)} to {number(after)}")
        if moves:
            listed = " and ".join(filter(None, [", ".join(moves[:-1]), moves[-1]]))
            sentences.append(f"Training took {listed}.")
    if course.diverged:
        steps = course.session.snapshots[-1].step if course.session.snapshots else course.now.step
        sentences.append(f"Training diverged within {counted(steps, 'step')}.")
    elif course.sharpened:
        sentences.append(
            f"It started {course.start.phase} and has learned, so the high gain is sharpening by"
            " training, not a fault: a confident classifier is steep between its classes."
        )
    elif course.learned and course.verdict.phase in ("ordered", "chaotic"):
        sentences.append("It has learned all the same.")
    return sentences
