"""How often the verdict on a start agrees with training it.

python -m benchmarks.diagnosis.score
"""

from collections import Counter
from collections.abc import Callable

import critlab
from benchmarks.diagnosis.readings import HEALTHS, Labelled, cache_argument, labelled, shares
from critlab.diagnose.verdict import final_verdict
from critlab.session.derived import gain_per_unit
from critlab.session.measures import last_known


def by_findings(session: critlab.Session) -> str | None:
    return final_verdict(session).health


def by_the_band(session: critlab.Session) -> str:
    """The rule of critlab 0.1: an alarm wherever the net gain is outside 0.1 to 10."""
    snapshot = session.snapshots[0]
    gain, q = last_known(gain_per_unit(session, snapshot)) or 0, last_known(snapshot.q)
    if session.normalised and q:
        gain *= snapshot.q_input / q
    return "healthy" if 0.1 <= gain <= 10 else "failing"


def print_table(networks: list[Labelled], judge: Callable[[critlab.Session], str | None]) -> None:
    counts = Counter(each.outcome for each in networks)
    found = shares((each.outcome, judge(each.session)) for each in networks)
    for outcome in ("trains", "neither", "fails"):
        cells = "".join(f"{found[outcome][health]:10.1%}" for health in HEALTHS)
        print(f"    {outcome:<8}{counts[outcome]:5}{cells}")


def main() -> None:
    cache = cache_argument(__doc__)
    for split in ("fit", "held_out"):
        networks = labelled(split, cache)
        families = sorted({each.family for each in networks})
        print(f"\n{split}: {len(networks)} networks of {', '.join(families)}")
        for title, judge in (("findings", by_findings), ("the band", by_the_band)):
            print(f"  {title:<15}" + "".join(f"{health:>10}" for health in HEALTHS))
            print_table(networks, judge)
        bold = [each for each in networks if each.outcome == "trains" and not each.ordinary]
        found = shares((each.outcome, by_findings(each.session)) for each in bold)["trains"]
        print(f"  of the {len(bold)} that train despite a bold choice or a mistake:", end="")
        print(",".join(f" {share:.1%} {health}" for health, share in found.items()))
        for each in networks:
            health = by_findings(each.session)
            if (each.outcome, health) in (("trains", "failing"), ("fails", "healthy")):
                print(f"  {each.outcome} but {health}: {each.name}")


if __name__ == "__main__":
    main()
