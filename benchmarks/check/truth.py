"""Train a sample of the diagnosis benchmark's networks at each rate, and store the scores.

python -m benchmarks.check.truth SPLIT
"""

import argparse
import csv
import random
from functools import cache
from itertools import chain, islice, zip_longest
from pathlib import Path

import torch

from benchmarks.diagnosis.corpus import Case, cases
from benchmarks.diagnosis.label import FAILS, TRAINS, append, reference
from benchmarks.diagnosis.train import run

SCORES = Path(__file__).parent / "scores.csv"
METHODS = ("adam", "momentum")
RATES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
NETWORKS = {"fit": 100, "held_out": 50, "extra": 24, "reserve": 70}
MOST_TENSORS = 32  # of parameters, which at these widths decide the time of a step


def sample(split: str) -> list[Case]:
    """Small networks, drawn from each family in turn, with no regard to whether they train."""
    families: dict[str, list[Case]] = {}
    drawn = cases(split)
    random.Random(0).shuffle(drawn)
    for case in drawn:
        families.setdefault(case.family, []).append(case)
    turns = zip_longest(*(filter(_is_small, members) for members in families.values()))
    return list(islice(filter(None, chain.from_iterable(turns)), NETWORKS[split]))


def _is_small(case: Case) -> bool:
    return len(list(case.build().parameters())) <= MOST_TENSORS


@cache
def stored() -> dict[tuple[str, str, float, int], float]:
    rows = list(csv.reader(SCORES.read_text().splitlines()))[1:] if SCORES.exists() else []
    return {(name, how, float(rate), int(up)): float(got) for name, how, rate, up, got in rows}


def score(case: Case, method: str, rate: float, warm_up: int = 0) -> float:
    """Accuracy or explained variance after 400 steps. Each run is made once and stored."""
    key = (case.name, method, float(f"{rate:.2g}"), warm_up)
    if key not in stored():
        stored()[key] = round(run(case, key[2], None, warm_up, method), 4)
        append(SCORES, ["name", "optimiser", "rate", "warm_up", "score"], (*key, stored()[key]))
    return stored()[key]


def progress(case: Case, method: str, rate: float, warm_up: int = 0) -> float:
    """0 is a constant prediction, and 1 a sound member of the family."""
    low, high = case.task.constant_score(), reference(case.family)
    return (score(case, method, rate, warm_up) - low) / (high - low)


def outcome(case: Case, method: str, rate: float, warm_up: int = 0) -> str:
    share = progress(case, method, rate, warm_up)
    return "trains" if share >= TRAINS else "fails" if share <= FAILS else "neither"


def use_one_thread() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise be very slow


def main() -> None:
    parser = argparse.ArgumentParser(description="Make the runs that have no stored score.")
    parser.add_argument("split", choices=list(NETWORKS))
    use_one_thread()
    for case in sample(parser.parse_args().split):
        for method in METHODS:
            scores = " ".join(f"{score(case, method, rate):5.2f}" for rate in RATES)
            print(f"{scores}  {method:9}{case.name}", flush=True)


if __name__ == "__main__":
    main()
