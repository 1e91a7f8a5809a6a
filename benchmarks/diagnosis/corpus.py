"""The networks of the benchmark, and what happened when they were trained."""

import csv
import zlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.diagnosis import tasks
from benchmarks.diagnosis.families import FAMILIES
from benchmarks.diagnosis.knobs import Knobs
from benchmarks.diagnosis.starts import initialise

OUTCOMES = Path(__file__).parent / "outcomes.csv"


@dataclass(frozen=True)
class Case:
    name: str
    family: str
    knobs: Knobs

    @property
    def split(self) -> str:
        return FAMILIES[self.family].split

    @property
    def task(self) -> tasks.Task:
        return tasks.load(FAMILIES[self.family].task)

    @property
    def seed(self) -> int:
        return zlib.crc32(self.name.encode())

    def build(self) -> nn.Module:
        """The untrained network, in train mode. The caller's random state is left as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            model = FAMILIES[self.family].model(self.knobs)
            initialise(model, self.knobs)
        return model.train()

    def inputs(self, count: int) -> Tensor:
        """The first training inputs, as the network gets them."""
        return self.task.rescale(self.task.x_train[:count], self.knobs.scale).clone()


@dataclass(frozen=True)
class Outcome:
    name: str
    family: str
    progress: float  # 0 is a constant prediction or worse, 1 is the family's reference
    best_rate: float
    outcome: str  # trains, fails or neither


def cases(*splits: str) -> list[Case]:
    """Without `splits`, those that judge the diagnosis."""
    families = [f for f in FAMILIES.values() if f.split in (splits or ("fit", "held_out"))]
    drawn = [(f.name, i, f.draw(i)) for f in families for i in range(len(f.plan))]
    return [Case(f"{family}-{index:02}-{k}", family, k) for family, index, k in drawn]


def outcomes() -> dict[str, Outcome]:
    if not OUTCOMES.exists():
        return {}
    with OUTCOMES.open(newline="") as file:
        return {
            name: Outcome(name, family, float(progress), float(rate), outcome)
            for name, family, progress, rate, outcome in list(csv.reader(file))[1:]
        }
