"""Train the networks that fail again, after each of the usual cures."""

import contextlib
import csv
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from lsuv import lsuv_with_singlebatch
from torch import nn

from benchmarks.diagnosis.corpus import Case, Outcome, cases, outcomes
from benchmarks.diagnosis.label import append, label
from benchmarks.diagnosis.starts import WEIGHTED, fill, own

PEER_OUTCOMES = Path(__file__).parent / "peers.csv"
INPUTS, WARM_UP = 256, 100


def lsuv(case: Case) -> Outcome:
    model = case.build()
    # It cannot run a model that differentiates inside its pass, which then trains as it is left.
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(RuntimeError):
        lsuv_with_singlebatch(model, case.inputs(INPUTS), verbose=False)
    return label(case, model)


def he(case: Case) -> Outcome:
    model = case.build()
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, WEIGHTED):
                for weight in own(layer, "weight"):
                    fill(weight, "he")
                for bias in own(layer, "bias"):
                    nn.init.zeros_(bias)
    return label(case, model)


def warm_up(case: Case) -> Outcome:
    return label(case, warm_up=WARM_UP)


PEERS: list[Callable[[Case], Outcome]] = [lsuv, he, warm_up]


def stored(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def train_peers(split: str) -> None:
    known, done = outcomes(), {(row["name"], row["method"]) for row in stored(PEER_OUTCOMES)}
    failing = [case for case in cases(split) if known[case.name].outcome == "fails"]
    for peer in PEERS:
        for case in failing:
            if (case.name, peer.__name__) not in done:
                torch.manual_seed(case.seed)
                after = peer(case)
                row = case.name, peer.__name__, after.progress, after.best_rate, after.outcome
                append(PEER_OUTCOMES, ["name", "method", "progress", "best_rate", "outcome"], row)
