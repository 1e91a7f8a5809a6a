"""Check each network of the sample at each rate, and compare that with its training.

    python -m benchmarks.check.score [SPLIT] [--again]

The reserve families, which are the default, are kept apart from the fitting.
The checks are stored, so give `--again` after a change to the rules.
"""

import argparse
import csv
import itertools
import math
import statistics
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import critlab
from benchmarks.check import truth
from benchmarks.check.finder import finder_rates
from benchmarks.diagnosis.corpus import Case
from benchmarks.diagnosis.label import append
from benchmarks.diagnosis.train import STEPS, make_optimiser

USUAL = {"adam": 1e-3, "momentum": 1e-2}  # the rates of the checks whose suggestion is trained
CLOSE = 0.03  # of accuracy, or of explained variance
WARM_UP = 100  # steps
ALLOWED = 150  # training steps' time


class Checked(NamedTuple):
    name: str
    optimiser: str
    rate: float
    health: str
    suggested: float  # NaN for none, as are the ends of the range
    lowest: float
    highest: float
    warm_up: str  # `helps`, `does not` or `not tried`
    remedies: int
    cost: float  # the call's CPU time, in training steps


def step_seconds(case: Case, method: str) -> float:
    """The CPU time of a step of a plain training loop."""
    task, model, x = case.task, case.build(), case.inputs(1024)
    optimiser, times = make_optimiser(method, model, 1e-6), []
    for rows in torch.randint(len(x), (55, task.batch)):
        began = time.process_time()
        loss = task.loss(model(x[rows]), task.y_train[rows])
        loss.item()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        times.append(time.process_time() - began)
    return statistics.fmean(times[5:])


def check(case: Case, method: str, rate: float, step: float) -> Checked:
    task, model = case.task, case.build()
    data = task.rescale(task.x_train, case.knobs.scale), task.y_train
    optimiser = make_optimiser(method, model, rate)
    began = time.process_time()
    reading = critlab.check(
        model, data, task.loss, optimiser, batch_size=task.batch, total_steps=STEPS, progress=False
    )
    cost, found = round((time.process_time() - began) / step, 0), reading.check
    warm_up = "helps" if found.needs_warmup else "does not"
    return Checked(
        *(case.name, method, rate, reading.verdict.health),
        *(found.suggested_lr or math.nan, *(found.lr_range or (math.nan, math.nan))),
        warm_up if any(trial.warm_up for trial in found.trials) else "not tried",
        *(len(found.remedies), cost),
    )


def checks(cases: Sequence[Case], path: Path) -> list[Checked]:
    kinds = Checked.__annotations__.values()
    rows = list(csv.reader(path.read_text().splitlines()))[1:] if path.exists() else []
    made = [Checked(*(kind(each) for kind, each in zip(kinds, row, strict=True))) for row in rows]
    known = {each[:3] for each in made}
    check(cases[0], "adam", 1e-3, 1)  # so that no import is timed
    for case, method in itertools.product(cases, truth.METHODS):
        missing = [rate for rate in truth.RATES if (case.name, method, rate) not in known]
        step = step_seconds(case, method) if missing else math.nan
        for rate in missing:
            made.append(check(case, method, rate, step))
            append(path, list(Checked._fields), made[-1])
    return made


def share(flags: Sequence[bool]) -> str:
    return f"{sum(flags) / max(1, len(flags)):.1%} ({sum(flags)} of {len(flags)})"


def print_agreement(made: Sequence[Checked], cases: dict[str, Case]) -> None:
    runs = [(each, truth.outcome(cases[each.name], each.optimiser, each.rate)) for each in made]
    for outcome in ("trains", "neither", "fails"):
        healths = Counter(each.health for each, got in runs if got == outcome)
        counts = ", ".join(f"{healths[h]} {h}" for h in ("healthy", "doubtful", "failing"))
        print(f"{outcome}: {counts}")
    clear = [(each, got) for each, got in runs if got != "neither"]
    groups = {"all": clear}
    groups |= {f"run {got}": [r for r in clear if r[1] == got] for got in ("trains", "fails")}
    groups |= {how: [r for r in clear if r[0].optimiser == how] for how in truth.METHODS}
    for name, group in groups.items():
        right = [(each.health == "failing") == (got == "fails") for each, got in group]
        print(f"agreement, {name}: {share(right)}")
    sure = [each.health == {"trains": "healthy", "fails": "failing"}[got] for each, got in clear]
    print(f"agreement if doubtful is always wrong: {share(sure)}")
    usual = {each[:2]: each for each in made if each.rate == USUAL[each.optimiser]}
    for outcome in ("trains", "fails"):
        ranges = [(usual[each[:2]], each.rate) for each, got in clear if got == outcome]
        inside = [found.lowest <= rate <= found.highest for found, rate in ranges]
        print(f"inside the range, run {outcome}: {share(inside)}")


def print_costs(made: Sequence[Checked]) -> None:
    groups = {
        "all": made,
        "at the usual rate": [each for each in made if each.rate == USUAL[each.optimiser]],
        "no remedy tried": [each for each in made if not each.remedies],
        "with remedies": [each for each in made if each.remedies],
    }
    for name, group in groups.items():
        costs = [each.cost for each in group]
        median, high = np.percentile(costs, [50, 90])
        within = share([cost <= ALLOWED for cost in costs])
        print(f"cost, {name}: median {median:.0f}, 90% under {high:.0f}, allowed: {within}")


def print_rates(made: Sequence[Checked], cases: dict[str, Case]) -> None:
    """Of the networks that train at some rate of the grid. To suggest no rate is to miss."""
    losses: dict[str, list[float]] = {}
    for each in made:
        case, method = cases[each.name], each.optimiser
        best = max(truth.RATES, key=lambda rate: truth.score(case, method, rate))
        if each.rate != USUAL[method] or truth.outcome(case, method, best) != "trains":
            continue
        rates = {"check": each.suggested, **finder_rates(case, method), "usual rate": each.rate}
        for name, rate in rates.items():
            has_one = rate and math.isfinite(rate)
            got = truth.score(case, method, rate) if has_one else case.task.constant_score()
            losses.setdefault(name, []).append(truth.score(case, method, best) - got)
    for name, lost in losses.items():
        close, mean = share([each <= CLOSE for each in lost]), 100 * statistics.fmean(lost)
        print(f"{name}: within 3 points of the best in {close}, {mean:.1f} below on average")


def print_warm_ups(made: Sequence[Checked], cases: dict[str, Case]) -> None:
    for said in ("helps", "does not"):
        runs = [(cases[each.name], *each[1:3]) for each in made if each.warm_up == said]
        before = Counter(truth.outcome(*run) for run in runs)
        after = Counter(truth.outcome(*run, WARM_UP) for run in runs)
        print(f"a warm-up {said}: without one {dict(before)}, with one {dict(after)}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Score `check` against training.")
    parser.add_argument("split", nargs="?", choices=list(truth.NETWORKS), default="reserve")
    parser.add_argument("--again", action="store_true", help="replace the stored checks")
    args = parser.parse_args()
    truth.use_one_thread()
    sys.stdout.reconfigure(line_buffering=True)
    path = Path(__file__).parent / f"{args.split}.csv"
    if args.again:
        path.unlink(missing_ok=True)
    cases = {case.name: case for case in truth.sample(args.split)}
    made = checks(list(cases.values()), path)
    print_agreement(made, cases)
    print_costs(made)
    print_rates(made, cases)
    print_warm_ups(made, cases)


if __name__ == "__main__":
    main()
