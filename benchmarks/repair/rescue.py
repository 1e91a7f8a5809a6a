"""Tune each network, train those that it changes, and compare with the usual cures.

    python -m benchmarks.repair.rescue [SPLIT]

The reserve families, which are the default, are kept apart from the fitting.
Outcomes are stored as they come: delete rescued.csv, spared.csv or peers.csv to make them again.
Training and labels are the diagnosis benchmark's, so every method gets the same three rates.
"""

import argparse
from collections import Counter
from pathlib import Path

import torch
from torch import nn

import critlab
from benchmarks.diagnosis.corpus import Case, cases, outcomes
from benchmarks.diagnosis.label import FAILS, RATES, TRAINS, append, label, reference
from benchmarks.diagnosis.readings import INPUTS, PROBES
from benchmarks.diagnosis.train import run
from benchmarks.repair import peers
from critlab.api.user_models import Reading

RESCUED, SPARED = (Path(__file__).parent / name for name in ("rescued.csv", "spared.csv"))
Row = dict[str, object]


def tuned(case: Case, method: str = "auto") -> tuple[nn.Module, Reading]:
    model = case.build()
    return model, critlab.tune(model, case.inputs(INPUTS), method, probes=PROBES)


def rescue(case: Case, untouched: float) -> Row:
    """Progress after `tune`, at its own rate, and with an isometric start where that fell short."""
    model, reading = tuned(case)
    progress = at_own_rate = untouched
    if rate := reading.suggested_lr:
        after, constant = label(case, model), case.task.constant_score()
        progress = at_own_rate = after.progress
        if rate != after.best_rate:
            score = run(case, rate, model)
            at_own_rate = round((score - constant) / (reference(case.family) - constant), 3)
    then_isometric = progress
    if progress < TRAINS and reading.repair.kind != "isometric":
        then_isometric = max(progress, label(case, tuned(case, "isometric")[0]).progress)
    return {
        "name": case.name,
        "repair": reading.repair.kind,
        "progress": progress,
        "suggested_lr": rate,
        "at_own_rate": at_own_rate,
        "then_isometric": then_isometric,
        "warned": any(note.startswith("Left to do") for note in reading.notes),
    }


def spare(case: Case) -> Row:
    """The best score of all the rates before and after, if `tune` changes the network."""
    model, reading = tuned(case)
    row: Row = {"name": case.name, "repair": reading.repair.kind, "before": "", "after": ""}
    if reading.repair.changed:
        for column, start in (("before", None), ("after", model)):
            row[column] = round(max(run(case, rate, start) for rate in RATES), 4)
    return row


def print_counts(method: str, progresses: list[float]) -> None:
    trains, fails = sum(p >= TRAINS for p in progresses), sum(p <= FAILS for p in progresses)
    between, share = len(progresses) - trains - fails, trains / len(progresses)
    print(f"  {method:<24}{trains:4} train ({share:.0%}) {between:4} between {fails:4} fail")


def report(split: str) -> None:
    names = {case.name for case in cases(split)}
    failing, sound, cured = (
        [row for row in peers.stored(path) if row["name"] in names]
        for path in (RESCUED, SPARED, peers.PEER_OUTCOMES)
    )
    print(f"Of {len(failing)} {split} networks that fail:")
    methods = {
        "tune": "progress",
        "tune, at its own rate": "at_own_rate",
        "tune, then isometric": "then_isometric",
    }
    for method, column in methods.items():
        print_counts(method, [float(row[column]) for row in failing])
    for peer in peers.PEERS:
        own = [row for row in cured if row["method"] == peer.__name__]
        print_counts(peer.__name__, [float(row["progress"]) for row in own])
    print("  repairs:", dict(Counter(row["repair"] for row in failing)))
    missed = [row for row in failing if float(row["progress"]) < TRAINS]
    for name, rows in (("not rescued", missed), ("in all", failing)):
        print(f"  {name}, told what is left to do: {sum(row['warned'] == 'True' for row in rows)}")
    for row in missed:
        print(f"  not rescued: {row['name']} {row['repair']} {row['progress']}")

    changed = [row for row in sound if row["after"]]
    print(f"Of {len(sound)} that train, {len(changed)} were changed. Points of score gained:")
    for row in changed:
        gain = 100 * (float(row["after"]) - float(row["before"]))
        print(f"  {gain:+6.1f} {row['repair']:<10}{row['name']}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Score `tune` on one set of families.")
    parser.add_argument(
        "split", nargs="?", choices=("fit", "held_out", "extra", "reserve"), default="reserve"
    )
    split, known = parser.parse_args().split, outcomes()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    done = {row["name"] for path in (RESCUED, SPARED) for row in peers.stored(path)}
    left = [case for case in cases(split) if case.name not in done]
    for case in (each for each in left if known[each.name].outcome == "fails"):
        row = rescue(case, known[case.name].progress)
        append(RESCUED, list(row), tuple(row.values()))
    for case in (each for each in left if known[each.name].outcome == "trains"):
        row = spare(case)
        append(SPARED, list(row), tuple(row.values()))
    peers.train_peers(split)
    report(split)


if __name__ == "__main__":
    main()
