"""What the pages of a session, a comparison and a sweep share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from critlab.formatting import counted
from critlab.report import readout
from critlab.report.figures.sheet import OWN_TRACE
from critlab.report.figures.tiles import Tile, tiles
from critlab.report.health import SEVERITY_HEALTH
from critlab.report.page.markup import Child, section, tag
from critlab.report.tidy import Source
from critlab.session.measures import MEASURES
from critlab.session.records import Finding, Verdict
from critlab.sweeps.summary import WORST_FIRST

_MOST_PLACES = 9
_TRAINING = ("loss", "test-loss", "accuracy", "r2", "grad-norm", "lr")
# For a reader who has never seen critlab. The other plots take their measure's own words.
_CAPTIONS = {
    "rates": "How far a copy of the model got in a few steps, at each learning rate.",
    "trials": "The training loss of those copies.",
    "loss": "How far the outputs are from the targets. Lower is better.",
    "final-loss": "The mean over the last 20 steps. Each dot is a run, and a bar is their mean.",
    "final-accuracy": "On the test set. Each dot is a run, and a bar is their mean.",
    "final-r2": "On the test set: a constant gets 0. Each dot is a run, and a bar is their mean.",
    "top-singular-value": "How strongly the outputs respond to the input, at most.",
    "effective-rank": "The number of directions of the input to which the outputs respond.",
    "test-loss": "The loss on the test set.",
    "grad-norm": "The norm of the whole gradient, as the optimiser received it.",
    "lr": "The optimiser's learning rate.",
    "chi": "χ is the factor by which a layer multiplies the squared size of a small change of its"
    " input, per unit. At 1 the layer is critical.",
    "product": "The product of χ, which independent layers would give, beside the gain that was"
    " measured through them.",
    "directions": "How many directions of the input are left at each layer.",
    "fan": "The signal's size by layer, had the weights started smaller or larger.",
    "heat-map": "Each layer's χ through training.",
    "spectrum": "How strongly the outputs respond along the directions that matter most.",
    "maps": "How each class's score changes as each input value rises.",
    "singular-vectors": "The changes of the input to which the outputs respond most.",
    "diagram": "Below χ = 1 a small change of the input fades from layer to layer, and above it"
    " grows.",
}


def header(name: str, about: Iterable[str], *verdict: Child) -> Element:
    facts = tag("p.muted", " · ".join(filter(None, about)))
    return tag("header", tag("h1", name), facts, tag("p.verdict", *verdict))


def badge(health: str | None, count: int | None = None) -> Element:
    word = health or readout.NO_VERDICT
    return tag(f"span.badge.{health or 'muted'}", word if count is None else f"{count:,} {word}")


def badges(verdicts: Iterable[Verdict]) -> list[Element]:
    counts = Counter(verdict.health for verdict in verdicts)
    return [badge(health, counts[health]) for health in (*WORST_FIRST, None) if counts[health]]


def card(finding: Finding, place: str, *more: Child, evidence: str = "") -> Element:
    kind = "note" if finding.severity == "note" else SEVERITY_HEALTH[finding.severity]
    meaning = readout.meaning(finding)
    return tag(
        f"article.{kind}",
        tag(
            "h3",
            tag("span.severity", finding.severity),
            readout.title(finding),
            tag("small", place),
        ),
        *more,
        tag("p", evidence, finding.evidence),
        tag("p.muted", meaning) if meaning else None,
        tag("p", tag("b", "Remedy. "), finding.remedy),
        tag("pre.command", finding.command) if finding.command else None,
    )


def findings(cards: Sequence[Element], is_judged: bool, *more: Child) -> Element | None:
    nothing = "No fault or warning stands." if is_judged else "There is no verdict."
    kind = "article.healthy" if is_judged else "article.note"
    return section("Findings", *(cards or [tag(kind, tag("h3", nothing))]), *more)


def findings_of_runs(runs: Sequence[tuple[str, Verdict]]) -> Element | None:
    """A card for each kind of finding, worst first, with the settings that have it."""
    ranked = [(place, finding) for place, verdict in runs for finding in verdict.findings]
    ranked.sort(key=lambda pair: [*SEVERITY_HEALTH].index(pair[1].severity))
    by_kind: defaultdict[tuple[str, str], list[tuple[str, Finding]]] = defaultdict(list)
    for place, finding in ranked:
        by_kind[finding.code, finding.severity].append((place, finding))
    cards = []
    for found in by_kind.values():
        places = [*filter(None, dict.fromkeys(place for place, _ in found))]
        chips = [tag("li", place) for place in places[:_MOST_PLACES]]
        if more := len(places[_MOST_PLACES:]):
            chips.append(tag("li.muted", f"and {more:,} more"))
        share = f"in {len(found):,} of {counted(len(runs), 'run')}"
        example = "In the first of them: " if len(found) > 1 else ""
        cards.append(card(found[0][1], share, tag("ul.chips", *chips), evidence=example))
    return findings(cards, any(verdict.health for _, verdict in runs))


def plots(source: Source, first: Sequence[str] = (), legend: str = "") -> Element | None:
    """Those named `first`, then how training went, then the layers. Users' scalars come last."""
    leading = ["rates", "trials", "diagram", "health-diagram", "accuracy-diagram", "r2-diagram"]
    leading += ["final-accuracy", "final-r2", "final-loss", *first, *_TRAINING]

    def place(tile: Tile) -> tuple[bool, bool, int]:
        rank = leading.index(tile.name) if tile.name in leading else len(leading)
        return tile.name.startswith(OWN_TRACE), tile.is_wide, rank

    if not (figures := [_figure(tile) for tile in sorted(tiles(source), key=place)]):
        return None
    return section("Plots", tag("p.muted", legend) if legend else None, tag("div.plots", *figures))


def _figure(tile: Tile) -> Element:
    name = tile.name.removesuffix("-history")
    measure = MEASURES.get(name.replace("-", "_"))
    caption = _CAPTIONS.get(name) or (measure.help if measure else "")
    image = tag("img", src=tile.uri, alt=tile.title)
    kind = "figure.wide" if tile.is_wide else "figure"
    return tag(kind, image, tag("figcaption", caption) if caption else None)
