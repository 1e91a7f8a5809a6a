"""Write the page of findings from the rules: `python -m docs.findings > docs/findings.md`."""

from critlab.diagnose.check.codes import CODES
from critlab.diagnose.limits import LIMITS
from critlab.diagnose.rules import RULES, gain
from critlab.formatting import number

GROWTH = "The part of the output's mean square that differs between inputs"
EXPLODING = {
    "The gain, relative to the signal's own growth": LIMITS.chaos,
    "The same under batch norm, whose chaos fades in the first steps": LIMITS.chaos_by_batch_norm,
    "The same under batch norm with convolutions": LIMITS.chaos_by_batch_norm.times(
        gain.CONVOLUTION_ALLOWANCE
    ),
    f"{GROWTH}, for class scores": LIMITS.growth,
    "The same for other outputs": LIMITS.growth_of_values,
    "The largest q, over the first layer's": LIMITS.inner_growth,
}


def table(*rows: tuple[str, ...]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def page() -> str:
    rules = [(f"`{r.code}`", r.meaning, r.limits.removesuffix(".")) for r in RULES.values()]
    checks = [(f"`{code}`", each.meaning) for code, each in CODES.items()]
    exploding = [(name, *(number(each, 1) for each in limit)) for name, limit in EXPLODING.items()]
    return f"""\
# Findings

Every code that a [verdict](diagnosis.md) can hold, with causes before their symptoms. Two limits
are those of a warning and of a fault. `python -m docs.findings` writes this page from the rules.

{table(("Code", "Meaning", "Limits"), *rules)}

## Only from `check`

These need the loss or the optimiser, which [`check`](check.md) is given.

{table(("Code", "Meaning"), *checks)}

## The limits of `exploding`

A large gain is harmless where the signal grows with it and a norm takes both out, so there are
several. Those of the gain are {gain.SKIP_ALLOWANCE} times as high where skips carry the signal
past most layers.

{table(("Figure", "Warning", "Fault"), *exploding)}
"""


if __name__ == "__main__":
    print(page(), end="")
