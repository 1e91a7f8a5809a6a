"""Train each network that has no stored outcome, and store it.

    python -m benchmarks.diagnosis.label [FAMILY ...]

A network gets 400 Adam steps at 1e-3, then at 1e-4 and 1e-2 unless it has already trained. Its
progress is how far the best run got from a constant prediction to its family's reference.
"""

import argparse
import csv
import time
from dataclasses import astuple, fields
from pathlib import Path

import torch

from benchmarks.diagnosis.corpus import OUTCOMES, Case, Outcome, cases, outcomes
from benchmarks.diagnosis.families import FAMILIES
from benchmarks.diagnosis.train import run

REFERENCES = Path(__file__).parent / "references.csv"
RATES = (1e-3, 1e-4, 1e-2)
TRAINS, FAILS = 0.85, 0.42


def append(path: Path, header: list[str], row: tuple[object, ...]) -> None:
    rows = [row] if path.exists() else [header, row]
    with path.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def reference(family: str) -> float:
    """The best score of the family's sound, shallow member. It is trained once and stored."""
    if REFERENCES.exists():
        for row in csv.DictReader(REFERENCES.read_text().splitlines()):
            if row["family"] == family:
                return float(row["score"])
    case = Case(f"{family}-reference", family, FAMILIES[family].reference)
    score = round(max(run(case, rate) for rate in RATES), 4)
    row = (family, case.knobs, round(case.task.constant_score(), 4), score)
    append(REFERENCES, ["family", "network", "constant", "score"], row)
    return score


def label(case: Case, start: torch.nn.Module | None = None, warm_up: int = 0) -> Outcome:
    low, high = case.task.constant_score(), reference(case.family)
    progress: dict[float, float] = {}
    for rate in RATES:
        progress[rate] = round((run(case, rate, start, warm_up) - low) / (high - low), 3)
        if progress[rate] >= TRAINS:
            break
    rate, best = max(progress.items(), key=lambda item: item[1])
    outcome = "trains" if best >= TRAINS else "fails" if best <= FAILS else "neither"
    return Outcome(case.name, case.family, best, rate, outcome)


def main() -> None:
    parser = argparse.ArgumentParser(description="Label the networks that have no outcome yet.")
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    chosen = parser.parse_args().families or list(FAMILIES)
    if unknown := set(chosen) - set(FAMILIES):
        parser.error(f"no such family: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise be very slow
    stored = outcomes()
    for case in cases("fit", "held_out", "extra", "reserve"):
        if case.family in chosen and case.name not in stored:
            began = time.process_time()
            result = label(case)
            append(OUTCOMES, [field.name for field in fields(Outcome)], astuple(result))
            seconds = time.process_time() - began
            print(
                f"{result.outcome:8}{result.progress:5.2f}{seconds:6.1f} s  {case.name}", flush=True
            )


if __name__ == "__main__":
    main()
