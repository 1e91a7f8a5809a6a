"""How soon and how rightly `critlab.watch` speaks, with its default settings.

    python -m benchmarks.guard.score [fit | held_out] [--runs]

Each run is trained twice, with and without the guard. The rule on the loss alone is fitted on the
very curves that it is scored on, to as many false alarms as the guard gave.
"""

import argparse
import contextlib
import io
import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import torch

import critlab
from benchmarks.guard import loss_rule
from benchmarks.guard.runs import SPLITS, Run, runs
from benchmarks.guard.trial import Trial, progress_of
from critlab.session.records import Alert

CODES = {
    "rate": "rate_too_high",
    "no_warm_up": "no_warm_up",
    "attention_logits": "attention_logits",
    "dying_units": "dead_units",
    "overflow": "overflow",
}
DEADLINE = 60


@dataclass(frozen=True)
class Watched:
    run: Run
    losses: np.ndarray
    alerts: list[Alert]
    start: str | None  # the health at step 0
    is_unchanged: bool  # the weights end as they do unwatched, to the bit
    outcome: str | None  # on this machine, whose rounding may tip a run the other way

    def first(self, code: str | None = None) -> int | None:
        said = (each for each in self.alerts if not each.passed)
        return next((each.step for each in said if code in (None, each.finding.code)), None)

    @property
    def named_at(self) -> int | None:
        """When its cause was named, if that was in time and no false one had been by then."""
        run = self.run
        step = self.first(CODES[run.cause])
        if step is None or (run.outcome == "never_learns" and step > DEADLINE):
            return None
        others = [self.first(CODES[each]) for each in CODES.keys() - {run.cause, *run.also}]
        return None if any(other is not None and other <= step for other in others) else step


def weights(training) -> list[bytes]:
    return [each.numpy().tobytes() for each in training.model.state_dict().values()]


def watch(run: Run) -> Watched:
    plain = run.start()
    for _ in range(run.steps):
        plain.step()
    training, losses = run.start(), []
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stderr(io.StringIO()),
        critlab.watch(
            training.model, training.inputs, optimizer=training.optimizer, out=Path(folder, "run")
        ) as lab,
    ):
        start = lab.verdict.health
        for _ in range(run.steps):
            losses.append(training.step())
            lab.step(losses[-1])
    curve = torch.stack(losses).double().numpy()
    outcome = Trial(curve, progress_of(curve, training.task, run.reference_loss), [], False).outcome
    is_unchanged = weights(training) == weights(plain)
    return Watched(run, curve, lab.session.alerts, start, is_unchanged, outcome)


def share(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({np.mean(flags):.0%})" if flags else "none"


def report(watched: list[Watched]) -> None:
    kept = [each for each in watched if each.outcome == each.run.outcome]
    healthy, never, later = (
        [each for each in kept if each.outcome == outcome]
        for outcome in ("healthy", "never_learns", "fails_later")
    )
    false_alarms = [each.first() is not None for each in healthy]
    limits = loss_rule.fit([(each.losses, each.outcome) for each in kept], np.mean(false_alarms))

    def by_loss(each: Watched) -> int | None:
        index = loss_rule.first_alarm(each.losses, limits)
        return None if index is None else index + 1

    def lead(each: Watched) -> int:
        """An alarm that never comes counts as coming at the end."""
        return (by_loss(each) or each.run.steps) - (each.named_at or each.run.steps)

    doomed = never + later
    gradual = [each for each in later if each.run.recipe.jolt == 1]
    rows = {
        "Runs that end as labelled": share([each.outcome == each.run.outcome for each in watched]),
        "The same weights to the bit": share([each.is_unchanged for each in watched]),
        "Healthy, with any alert": share(false_alarms),
        "Healthy, not called so at step 0": share([each.start != "healthy" for each in healthy]),
        "Doomed, with any alert": share([each.first() is not None for each in doomed]),
        "Doomed, with the right cause": share([each.named_at is not None for each in doomed]),
        **{
            f"  {cause}": share([e.named_at is not None for e in doomed if e.run.cause == cause])
            for cause in CODES
        },
        f"Never learn, right cause by step {DEADLINE}": share(
            [e.named_at is not None for e in never]
        ),
        "  the loss alone, any alarm by then": share(
            [(by_loss(e) or np.inf) <= DEADLINE for e in never]
        ),
        "Fail later, right cause": share([each.named_at is not None for each in later]),
        "  the loss alone, any alarm": share([by_loss(each) is not None for each in later]),
        "  median lead over the loss alone": f"{median(map(lead, later)):g} steps",
        f"  the same, of the {len(gradual)} with no jolt": f"{median(map(lead, gradual)):g} steps",
        "  named before the run was lost": share(
            [(each.named_at or np.inf) < each.run.fails_at for each in later]
        ),
    }
    for name, value in rows.items():
        print(f"{name:42}{value}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Score the guard on labelled training runs.")
    parser.add_argument("split", nargs="?", choices=SPLITS, default="held_out")
    parser.add_argument("--runs", action="store_true", help="also list each run's alerts")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("critlab").disabled = True
    watched = []
    for run in runs(arguments.split):
        watched.append(each := watch(run))
        if arguments.runs:
            said = (f"{'-' * a.passed}{a.finding.code}@{a.step}" for a in each.alerts)
            print(run.name, each.outcome, run.fails_at or "", *said, flush=True)
    report(watched)


if __name__ == "__main__":
    main()
