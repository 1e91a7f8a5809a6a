"""Draw and train each planned run that has no stored label, and store it.

    python -m benchmarks.guard.label [SPLIT_OR_FAMILY ...] [--attempts N]

A draw is kept only if it ends as its scenario says. If not, it is drawn again, milder or harsher.
A doomed run's cause is the first of these whose sign was measured and whose removal, with all else
the same, makes the run train:

    overflow          a loss that is not finite, from finite weights     float32
    no_warm_up        post-norm layers, and the full rate at step 0      warm-up for half the run
    attention_logits  a logit of 100 or more                             layer norm on q and k
    dying_units       80% of a ReLU layer dead                           leaky ReLUs
    rate              four times the family's sound rate, or more        the sound rate
"""

import argparse
import json
import time
import zlib
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from random import Random

import numpy as np
import torch

from benchmarks.diagnosis.label import append
from benchmarks.guard.runs import SPLITS, families, labels, labels_path
from benchmarks.guard.scenarios import SCENARIOS
from benchmarks.guard.training import Family, Recipe
from benchmarks.guard.trial import LOST, TAIL, Trial, leaky_relus, qk_norm, train

LARGE_LOGIT, MOSTLY_DEAD, HIGH_RATE = 100, 0.8, 4
ATTEMPTS = 24  # draws for each planned run, before it is dropped
MENDED = 0.6  # the final progress from which a doomed run's twin counts as training


def reference_loss(family: Family) -> float:
    sound = Recipe(steps=500, rate=2 * family.adam_rate, warm_up=30, schedule="cosine")
    return round(float(np.median(train(family, sound, 0.0).losses[-TAIL:])), 4)


def suspects(
    family: Family, recipe: Recipe, trial: Trial, reference: float
) -> dict[str, Callable[[], Trial]]:
    """The causes whose signs are there, each with the run's twin in which it is removed."""

    def twin(mend=None, **changes) -> Callable[[], Trial]:
        return partial(train, family, recipe.but(**changes), reference, mend)

    signs, sound_rate = trial.signs_at_failure, family.sound_rate(recipe.optimizer)
    post_norm = recipe.knobs.get("place", family.knobs.place) == "post"
    checks = {
        "overflow": (trial.overflowed, twin(precision="float32")),
        "no_warm_up": (post_norm and not recipe.warm_up, twin(warm_up=recipe.steps // 2)),
        "attention_logits": (signs.logit >= LARGE_LOGIT, twin(qk_norm)),
        "dying_units": (signs.dead >= MOSTLY_DEAD, twin(leaky_relus)),
        "rate": (
            recipe.rate * recipe.jolt >= HIGH_RATE * sound_rate,
            twin(rate=sound_rate, jolt=1.0),
        ),
    }
    return {cause: mended for cause, (seen, mended) in checks.items() if seen}


def first_that_mends(twins: dict[str, Callable[[], Trial]], last: str) -> tuple[str | None, float]:
    """The cause and its twin's final progress. Causes after `last` are not tried."""
    if last in twins:
        for cause, twin in twins.items():
            if (final := twin().final) >= MENDED:
                return cause, final
            if cause == last:
                break
    return None, 0.0


def draw(family: Family, kind: str, name: str, attempt: int, harshness: float) -> Recipe:
    """A scenario that can be pushed keeps its other choices for six attempts."""
    scenario = SCENARIOS[kind]
    recipe = scenario.draw(family, Random(f"{name}-{attempt // 6 if scenario.push else attempt}"))
    for part, changes in family.variants.items():
        if part in kind:
            recipe = recipe.but(**changes)
    recipe = recipe.but(seed=zlib.crc32(f"{name}-{attempt}".encode()))
    return scenario.push(recipe, harshness) if scenario.push else recipe


def search(
    family: Family, kind: str, name: str, reference: float, attempts: int
) -> dict[str, object] | None:
    """The row of the first draw that ends as the scenario says."""
    scenario, harshness, stride, was_mild = SCENARIOS[kind], 1.0, 2.0, None
    for attempt in range(attempts):
        recipe = draw(family, kind, name, attempt, harshness)
        trial = train(family, recipe, reference)
        cause, mended, twins = None, None, {}
        if scenario.cause is None:
            mild = trial.outcome == "healthy"
            kept = mild and scenario.shows(recipe, trial)
            if kept and kind == "near_cliff":
                kept = train(family, scenario.push(recipe, 2), reference).outcome != "healthy"
        else:
            mild = (
                trial.final if scenario.outcome == "fails_later" else trial.progress.max()
            ) > LOST
            if trial.outcome == scenario.outcome:
                twins = suspects(family, recipe, trial, reference)
                cause, mended = first_that_mends(twins, scenario.cause)
                mild = scenario.cause == "rate"  # a narrower remedy was enough
            kept = cause == scenario.cause
        if kept:
            signs, defaults = trial.signs_at_failure, asdict(Recipe())
            return {
                "name": name,
                "family": family.name,
                "outcome": trial.outcome,
                "cause": cause,
                "also": " ".join(other for other in twins if other != cause),
                "fails_at": trial.fails_at,
                "best_progress": f"{trial.progress.max():.3g}",
                "final_progress": f"{trial.final:.3g}",
                "mended_progress": mended and f"{mended:.3g}",
                "dead": f"{signs.dead:.2f}",
                "logit": f"{signs.logit:.3g}",
                "non_finite_at": trial.non_finite_at,
                "reference_loss": reference,
                "last_loss": trial.losses[-1],
                "recipe": json.dumps({k: v for k, v in asdict(recipe).items() if v != defaults[k]}),
            }
        if was_mild is not None and mild != was_mild:
            stride = max(stride**0.5, 1.15)
        harshness, was_mild = harshness * stride ** (1 if mild else -1), mild
    return None


def label(family: Family, attempts: int) -> None:
    stored = {row["name"] for row in labels(family.split)}
    reference = reference_loss(family)
    for index, kind in enumerate(family.plan.split()):
        name = f"{family.name}-{index:02}-{kind}"
        if name not in stored:
            began = time.process_time()
            if row := search(family, kind, name, reference, attempts):
                append(labels_path(family.split), list(row), tuple(row.values()))
            seconds = time.process_time() - began
            print(f"{row['outcome'] if row else 'dropped':13}{seconds:5.1f} s  {name}", flush=True)


def main() -> None:
    known = [family for split in SPLITS for family in families(split).values()]
    parser = argparse.ArgumentParser(description="Label the guard's runs by training them.")
    parser.add_argument("names", nargs="*", metavar="SPLIT_OR_FAMILY", default=SPLITS)
    parser.add_argument("--attempts", type=int, default=ATTEMPTS, help="draws for each run")
    arguments = parser.parse_args()
    names = set(arguments.names)
    if unknown := names - {*SPLITS, *(family.name for family in known)}:
        parser.error(f"no such split or family: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    for family in known:
        if names & {family.name, family.split}:
            label(family, arguments.attempts)


if __name__ == "__main__":
    main()
