"""The kinds of run. Each draws a recipe, and says what training must show for it to be kept."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from benchmarks.guard.training import Family, Recipe
from benchmarks.guard.trial import Trial

OPTIMIZERS = ["adam", "adam", "adamw", "adamw", "momentum", "rmsprop"]
ADAMS = ["adam", "adamw"]


@dataclass(frozen=True)
class Scenario:
    draw: Callable[[Family, Random], Recipe]
    outcome: str = "healthy"
    cause: str | None = None
    push: Callable[[Recipe, float], Recipe] | None = None  # makes it harsher by a factor
    shows: Callable[[Recipe, Trial], bool] = lambda _recipe, _trial: True


def raise_rate(recipe: Recipe, factor: float) -> Recipe:
    return recipe.but(rate=float(f"{recipe.rate * factor:.3g}"))


def lower_rate(recipe: Recipe, factor: float) -> Recipe:
    return raise_rate(recipe, 1 / factor)


def raise_jolt(recipe: Recipe, factor: float) -> Recipe:
    return recipe.but(jolt=round(recipe.jolt * factor, 1))


def raise_inputs(recipe: Recipe, factor: float) -> Recipe:
    return recipe.but(scale=f"x{float(recipe.knobs['scale'][1:]) * factor:.0f}")


def usual(family: Family, rng: Random, times: float = 1, optimizers=OPTIMIZERS) -> Recipe:
    """What people write, at about `times` the rate that suits the family."""
    optimizer = rng.choice(optimizers)
    recipe = Recipe(
        steps=rng.choice([300, 400, 400, 500, 600]),
        optimizer=optimizer,
        rate=family.sound_rate(optimizer),
        decay={"adamw": rng.choice([0.01, 0.1]), "momentum": 1e-4}.get(optimizer, 0.0),
        warm_up=rng.choice([0, 0, 20, 50, 100]),
        schedule=rng.choice(["constant", "constant", "cosine", "cosine", "steps", "one_cycle"]),
        clip=rng.choice([0.0, 0.0, 1.0]),
    )
    if recipe.schedule == "one_cycle":
        recipe = recipe.but(warm_up=0)
    return raise_rate(recipe, times * 2 ** rng.uniform(-0.7, 0.7))


def level(family: Family, rng: Random, times: float = 1, optimizers=OPTIMIZERS) -> Recipe:
    """At full rate from the first step to the last."""
    return usual(family, rng, times, optimizers).but(warm_up=0, schedule="constant")


def ramp(family: Family, rng: Random, times: float, optimizers=OPTIMIZERS) -> Recipe:
    steps = rng.choice([400, 500, 600])
    warm_up = round(steps * rng.uniform(0.6, 0.9))
    return level(family, rng, times, optimizers).but(steps=steps, warm_up=warm_up)


def changed(**changes) -> Scenario:
    return Scenario(lambda family, rng: usual(family, rng).but(**changes))


def fine_tuning(family: Family, rng: Random) -> Recipe:
    return usual(family, rng, 0.05).but(pretrain=400, steps=300)


def half_weights(family: Family, rng: Random) -> Recipe:
    """Adam's epsilon is 0 in float16, so these use momentum."""
    return usual(family, rng, 1, ["momentum"]).but(precision="half", steps=300)


def slow_start(family: Family, rng: Random) -> Recipe:
    return ramp(family, rng, 1).but(start="sd0.02", warm_up=rng.choice([100, 200, 300]))


def has_plateau(_recipe: Recipe, trial: Trial) -> bool:
    return trial.progress[:50].max() < 0.15


def jolted(family: Family, rng: Random, jolt: float, times: float = 1) -> Recipe:
    recipe = level(family, rng, times, [*ADAMS, "momentum"]).but(steps=500)
    return recipe.but(jolt=jolt, jolt_at=rng.randrange(120, 240))


def has_spike(recipe: Recipe, trial: Trial) -> bool:
    before = trial.losses[recipe.jolt_at - 40 : recipe.jolt_at]
    return trial.losses[recipe.jolt_at :][:20].max() > 1.5 * before.max()


def post_norm(family: Family, rng: Random, warm_up: int) -> Recipe:
    recipe = level(family, rng, 5, ADAMS).but(steps=300, warm_up=warm_up, schedule="cosine")
    return recipe.but(place="post", depth=rng.choice([5, 6]))


def growing_logits(family: Family, rng: Random) -> Recipe:
    return ramp(family, rng, 50, ADAMS).but(decay=0.0)


def narrow(family: Family, rng: Random) -> Recipe:
    recipe = usual(family, rng, 25, ADAMS).but(steps=600, schedule="cosine", batch=16)
    return recipe.but(warm_up=rng.choice([100, 200, 300]), width=rng.choice([8, 12]))


def large_inputs(family: Family, rng: Random, scale: int, precision: str = "float16") -> Recipe:
    """Inputs in their own large units, before a norm. Adam then grows the first weights."""
    recipe = level(family, rng, 5, ["adam", "rmsprop"]).but(steps=400, batch=32)
    return recipe.but(precision=precision, scale=f"x{scale}")


def overflow_at_once(family: Family, rng: Random) -> Recipe:
    recipe = usual(family, rng, 1).but(steps=300, batch=32, start="he3", scale="x5000")
    return recipe.but(precision="half" if recipe.optimizer == "momentum" else "float16")


NEVER, LATER = "never_learns", "fails_later"
SCENARIOS = {
    "plain": changed(),
    "noisy": changed(batch=6, steps=800),
    "dropout": changed(dropout=0.15),
    "bfloat16": changed(precision="bfloat16"),
    "scaler": changed(precision="scaler", steps=300),
    "half_weights": Scenario(half_weights),
    "fine_tuning": Scenario(fine_tuning),
    "near_cliff": Scenario(lambda f, rng: usual(f, rng, 12), push=raise_rate),
    "long_ramp": Scenario(lambda f, rng: ramp(f, rng, 5), push=raise_rate),
    "slow_start": Scenario(slow_start, push=lower_rate, shows=has_plateau),
    "spike": Scenario(lambda f, rng: jolted(f, rng, 20), push=raise_jolt, shows=has_spike),
    "warmed_post_norm": Scenario(lambda f, rng: post_norm(f, rng, 150), push=raise_rate),
    "large_inputs": Scenario(lambda f, rng: large_inputs(f, rng, 255), push=raise_inputs),
    "rate_at_once": Scenario(lambda f, rng: level(f, rng, 200), NEVER, "rate", raise_rate),
    "rate_ramp": Scenario(lambda f, rng: ramp(f, rng, 100), LATER, "rate", raise_rate),
    "no_warm_up": Scenario(lambda f, rng: post_norm(f, rng, 0), NEVER, "no_warm_up", raise_rate),
    "growing_logits": Scenario(growing_logits, LATER, "attention_logits", raise_rate),
    "dead_at_once": Scenario(
        lambda f, rng: usual(f, rng, 2, ADAMS).but(quirk="bias-1"), NEVER, "dying_units"
    ),
    "dying_slowly": Scenario(narrow, LATER, "dying_units", raise_rate),
    "dying_suddenly": Scenario(
        lambda f, rng: jolted(f, rng, 30, 4).but(width=8), LATER, "dying_units", raise_jolt
    ),
    "overflow_at_once": Scenario(overflow_at_once, NEVER, "overflow", raise_inputs),
    "overflow_slowly": Scenario(
        lambda f, rng: large_inputs(f, rng, 1500), LATER, "overflow", raise_inputs
    ),
}
