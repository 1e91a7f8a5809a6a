"""What a run records and says of its learning rate's schedule."""

from critlab.config import Config
from critlab.config.rates import rate_at
from critlab.errors import InputError
from critlab.formatting import counted, number
from critlab.session.records import Session
from critlab.session.traces import last_step


def traced_rates(config: Config, steps: range, total_steps: int) -> list[tuple[int, float]]:
    """Numbered from 1, as the losses are. A built-in run's constant rate tells no rule anything."""
    if not (config.varies_rate or config.model):
        return []
    return [(step + 1, rate_at(config, step, total_steps)) for step in steps]


def unfinished_warm_up(config: Config, total_steps: int) -> str:
    """Empty if it finishes."""
    if not 0 < total_steps < config.warmup:
        return ""
    return (
        f"The warm-up of {counted(config.warmup, 'step')} outlasts the run's {total_steps:,}, so"
        f" the rate reaches only {number(rate_at(config, total_steps - 1, total_steps))}."
    )


def refuse_unfinished_warm_up(config: Config, total_steps: int) -> None:
    """For a check, whose trials are at rates that such a run never has."""
    if problem := unfinished_warm_up(config, total_steps):
        raise InputError(f"{problem} Give the run's --epochs, or a shorter --warmup.")


def change_of_course(config: Config, session: Session, step: int, total_steps: int) -> str:
    """A note for a run that goes on from `step` to another end. Empty if its past rates stand."""
    if config.schedule != "cosine" or total_steps == session.total_steps:
        return ""
    # Every cosine starts at the full rate.
    if last_step(session) <= config.warmup + 1:
        return ""
    if last_step(session) > step:
        raise InputError(
            "Other --epochs change a cosine's rates, and this run recorded steps after its last "
            "checkpoint. Resume it without --epochs, stop it, and then give --epochs."
        )
    before, after = (
        number(rate_at(config, step, total)) for total in (session.total_steps or 0, total_steps)
    )
    return (
        f"At step {step:,} the rate went from {before} to {after}, onto the cosine of"
        f" {counted(config.epochs, 'epoch')}. A new run of that length would differ."
    )
