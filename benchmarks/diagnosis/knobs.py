"""The choices that make a network, and how a family draws them."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from torch import nn

# For each knob, a list to choose from or one value.
Recipe = Mapping[str, Any]

# Each network's tier, by index: usual, bold or mistaken. `Family.more` may add harsh ones.
PLAN = "ubumubuubmububuubmububumu"


@dataclass(frozen=True)
class Knobs:
    depth: int
    width: int
    style: str = ""  # the family's own variants
    act: str = "relu"
    start: str = "default"  # see starts.py
    norm: str = "none"
    place: str = ""  # of the norm: pre or post
    skip: bool = False
    dropout: float = 0.0
    scale: str = "std"  # of the inputs: see Task.rescale
    quirk: str = ""  # a mistake, or an oddity that is meant

    def __str__(self) -> str:
        parts = [
            *(self.style, f"d{self.depth}", f"w{self.width}", self.act, self.start),
            "nonorm" if self.norm == "none" else self.place + self.norm,
            "skip" if self.skip else "",
            f"drop{self.dropout}" if self.dropout else "",
            "" if self.scale == "std" else f"in_{self.scale}",
            self.quirk,
        ]
        return "-".join(filter(None, parts))


@dataclass(frozen=True)
class Family:
    name: str
    task: str
    model: Callable[[Knobs], nn.Module]
    reference: Knobs  # a sound, shallow member, whose score counts as a progress of 1
    common: Recipe  # holds wherever a recipe is silent
    usual: Sequence[Recipe]  # what people write
    bold: Sequence[Recipe]  # deeper, or with a start, norm or skip that may not suit
    mistakes: Sequence[Recipe]  # each is laid over a usual recipe
    harsh: Sequence[Recipe] = ()  # bolder still
    more: str = ""  # tiers after PLAN, chosen to even out the family's share of failures
    # The diagnosis is fitted on `fit` and scored on `held_out`. `check` and `tune` are fitted on
    # those and on `extra`, and scored on `reserve`.
    split: Literal["fit", "held_out", "extra", "reserve"] = "fit"

    @property
    def plan(self) -> str:
        return PLAN + self.more

    def draw(self, index: int) -> Knobs:
        rng = random.Random(f"{self.name}-{index}")
        tier = self.plan[index]
        recipes = {"u": self.usual, "m": self.usual, "b": self.bold, "h": self.harsh}[tier]
        recipe = {**self.common, **rng.choice(recipes)}
        if tier == "m":
            recipe |= {"quirk": "", **rng.choice(self.mistakes)}
        options = {f.name: recipe[f.name] for f in fields(Knobs) if f.name in recipe}
        return Knobs(**{k: rng.choice(v) if isinstance(v, list) else v for k, v in options.items()})


SOUND = ["default", "default", "xavier", "he", "orth"]
SMALL = ["sd0.02", "sd0.01", "sd0.001", "he0.5", "he0.3", "he0.1"]
LARGE = ["he1.5", "he2", "he3", "he5", "sd0.5", "sd1"]
HUGE = ["he3", "he5", "he10", "sd1", "sd1", "sd3"]
RECTIFIERS = ["relu", "relu", "relu", "gelu", "silu", "leaky"]
ANY_ACT = [*RECTIFIERS, "elu", "tanh", "tanh", "sigmoid"]
HEADS = ["", "", "", "", "", "", "zero_head"]
BRANCHES = ["", "", "", "", "zero_head", "zero_branch", "zero_branch", "rezero", "layerscale"]

WEIGHT_MISTAKES: list[Recipe] = [
    {"start": "zeros"},
    {"start": ["const0.01", "const0.1", "const1"]},
    {"start": "rand"},
    {"quirk": ["bias-1", "bias-3", "bias-10"]},
    {"quirk": ["bias-5", "bias-20"]},
    {"quirk": "zero_layer"},
    {"quirk": "one_unit"},
]
MISTAKES: list[Recipe] = [*WEIGHT_MISTAKES, {"scale": ["raw", "raw", "x1000", "x0.0001"]}]
