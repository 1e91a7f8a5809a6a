"""The labelled runs. Train them on one thread, as they were labelled."""

import csv
import json
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from benchmarks.guard.training import Family, Recipe, Training

SPLITS = ("fit", "held_out")


@dataclass(frozen=True)
class Run:
    name: str
    family: str
    split: str
    outcome: str  # healthy, never_learns or fails_later
    cause: str | None  # rate, no_warm_up, attention_logits, dying_units or overflow
    also: tuple[str, ...]  # other causes whose signs were measured when it failed
    fails_at: int | None  # from this step on, it never has half of its best progress
    reference_loss: float  # of a sound run of its family
    recipe: Recipe

    @property
    def steps(self) -> int:
        return self.recipe.steps

    def start(self) -> Training:
        return Training(families(self.split)[self.family], self.recipe)


def families(split: str) -> dict[str, Family]:
    return {family.name: family for family in import_module(f"{__package__}.{split}").FAMILIES}


def labels_path(split: str) -> Path:
    return Path(__file__).with_name(f"{split}.csv")


def labels(split: str) -> list[dict[str, str]]:
    path = labels_path(split)
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def runs(split: str | None = None) -> list[Run]:
    """The runs of `fit` or of `held_out`, or of both."""
    if split is None:
        return [run for each in SPLITS for run in runs(each)]
    if split not in SPLITS:
        raise ValueError(f"no such split: {split}. Use one of {', '.join(SPLITS)}")
    return [
        Run(
            name=row["name"],
            family=row["family"],
            split=split,
            outcome=row["outcome"],
            cause=row["cause"] or None,
            also=tuple(row["also"].split()),
            fails_at=int(row["fails_at"]) if row["fails_at"] else None,
            reference_loss=float(row["reference_loss"]),
            recipe=Recipe(**json.loads(row["recipe"])),
        )
        for row in labels(split)
    ]
