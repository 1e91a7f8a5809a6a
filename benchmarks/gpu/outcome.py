"""What a stage gives back."""

from pathlib import Path
from typing import Literal, NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Outcome(NamedTuple):
    verdict: Literal[
        "passed", "missed", "skipped", "FAILED"
    ]  # missed: right, but short of a target
    figures: str = ""


def judged(right: bool, figures: str = "", on_target: bool = True) -> Outcome:
    return Outcome("FAILED" if not right else "passed" if on_target else "missed", figures)
