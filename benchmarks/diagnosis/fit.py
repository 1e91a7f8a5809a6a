"""What each limit of the rules costs when it is moved, on the fit families alone.

python -m benchmarks.diagnosis.fit

A cell is the share of trainable networks called failing, thrice, plus that of failing ones not
called so; for a warning's limit, the like with healthy. A limit belongs in its lowest stretch.
"""

from benchmarks.diagnosis.readings import Labelled, cache_argument, labelled, shares
from critlab.diagnose.limits import LIMITS, Limits
from critlab.diagnose.verdict import health_at

FACTORS = (1e-3, 1e-2, 0.1, 0.3, 1, 3, 10, 1e2, 1e3)
# Calling a trainable network failing, or a failing one healthy, is the worse mistake.
WEIGHT = 3


def cost(networks: list[Labelled], limits: Limits, level: str) -> float:
    found = shares(
        (each.outcome, health_at(each.session, each.session.snapshots[0], limits))
        for each in networks
    )
    trains, fails = found["trains"], found["fails"]
    if level == "fault":
        return WEIGHT * trains["failing"] + 1 - fails["failing"]
    return WEIGHT * fails["healthy"] + 1 - trains["healthy"]


def main() -> None:
    networks = labelled("fit", cache_argument(__doc__))
    print(f"{'limit times':<34}" + "".join(f"{factor:>7g}" for factor in FACTORS))
    for name, limit in LIMITS._asdict().items():
        for level, value in limit._asdict().items():
            cells = []
            for factor in FACTORS:
                moved = limit._replace(**{level: value * factor})
                in_order = (moved.fault > moved.warning) == (limit.fault > limit.warning)
                limits = LIMITS._replace(**{name: moved})
                cells.append(f"{cost(networks, limits, level):7.1%}" if in_order else " " * 7)
            print(f"{name + ' ' + level:<26}{value:8.0e}" + "".join(cells))


if __name__ == "__main__":
    main()
