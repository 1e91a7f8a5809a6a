"""What a check found by training a copy: its rates, their plot, and the remedies that it tried."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from critlab.formatting import capitalised, counted, option_value, printable
from critlab.report.layout import styled
from critlab.session.records import Check, Health, Outlook, Trial, TriedRemedy

HEALTH_OF: dict[Outlook | None, Health] = {
    "trains": "healthy",
    "slow": "doubtful",
    "unsteady": "doubtful",
}

_ROWS, _COLUMN, _BAR = 6, 11, 5
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_LEAST_TOP = 0.2  # of progress, so that noise does not fill the plot
_COLOURS = {"healthy": "green", "doubtful": "yellow", "failing": "red"}


class Point(NamedTuple):
    lr: float
    progress: float | None  # None if the loss blew up
    outlook: Outlook | None
    steps_needed: int | None

    @property
    def health(self) -> Health:
        return HEALTH_OF.get(self.outlook, "failing")

    @property
    def words(self) -> str:
        return (self.outlook or "").replace("_", " ")


def points(check: Check) -> list[Point]:
    """The trials at one and the same step, or at their last if they ended before it.

    The suggested rate's is left out if it ended early, which it does as soon as it learns.
    """
    return [
        Point(
            each.lr,
            None if each.blew_up else each.progress[: check.steps][-1],
            each.outlook,
            each.steps_needed,
        )
        for each in check.trials
        if not each.warm_up and (len(each.losses) >= check.steps or each.lr != check.suggested_lr)
    ]


def progress_label(check: Check) -> str:
    baseline = "a constant prediction's" if check.baseline == "constant" else "the start's"
    return f"loss below {baseline}"


def check_parts(check: Check, plot: bool = True) -> Iterator[RenderableType]:
    yield Group(*_rates(check))
    if plot and len(points(check)) > 1:
        yield _Plot(check)
    if check.remedies:
        lines = (_remedy(each, check.remedies[i + 1 :]) for i, each in enumerate(check.remedies))
        title = "Tried on the copy" + (", each on top of the last" if check.remedies[1:] else "")
        yield Group(Text(title, style="bold"), *lines)


def _rates(check: Check) -> Iterator[Text]:
    yours = f"Yours is {option_value(check.lr)}, with {printable(check.optimizer)}."
    if check.suggested_lr is None:
        none = (
            "no rate improved on the start" if check.baseline == "trained" else "none made progress"
        )
        mended = [each.suggested_lr for each in check.remedies if each.helped]
        if mended and mended[-1]:
            none += f". With the remedy, use {option_value(mended[-1])}"
        yield Text.assemble(("Learning rate: ", "bold"), f"{none}. {yours}")
        return
    use = (option_value(check.suggested_lr), "bold green")
    if not check.lr_range:
        yield Text.assemble(
            ("Learning rate: ", "bold"), "none learned yet; try ", use, f". {yours}"
        )
        return
    yield Text.assemble(("Learning rate: ", "bold"), "use ", use, f". {yours}")
    low, high = map(option_value, check.lr_range)
    run = counted(check.total_steps, "step")
    yield Text(f"In a run of {run}, rates from {low} to {high} make progress.")
    if check.needs_warmup:
        has = ", and your schedule has one" if check.warms_up else ""
        yield Text(f"Your rate needs a warm-up{has}.")
    elif any(each.warm_up for each in check.trials):
        yield Text("A short warm-up did not save your rate.")
    else:
        yield Text("They need no warm-up.")


def _remedy(tried: TriedRemedy, later: list[TriedRemedy]) -> Text:
    no_help = "not enough alone" if any(each.helped for each in later) else "no better"
    result = styled("helps", "healthy") if tried.helped else styled(no_help, "note")
    is_whole = tried.helped and tried.suggested_lr and not later
    return Text.assemble(
        f"  {printable(capitalised(tried.change))}: ",
        result,
        f". Then use a rate of {option_value(tried.suggested_lr)}." if is_whole else "",
        f"\n    before  {_how_far(tried.before)}\n    after   {_how_far(tried.after)}",
    )


def _how_far(trial: Trial) -> str:
    share = trial.progress[-1]
    got = "blew up" if trial.blew_up or share is None else f"progress {max(share, 0):.0%}"
    return f"{got} in {counted(len(trial.losses), 'step')}, at a rate of {option_value(trial.lr)}"


def _roughly(steps: int | None) -> str:
    if steps is None:
        return ""
    rounded = float(f"{steps:.1g}")
    return f"step {rounded:.0f}" if rounded < 1e5 else f"step 1e{math.log10(rounded):.0f}"


class _Plot:
    """A column for each rate, in the colour of its outlook."""

    def __init__(self, check: Check) -> None:
        self._check = check

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        check, plain = self._check, options.ascii_only
        shown = self._fitting(points(check), max(2, options.max_width // _COLUMN))
        top = max(_LEAST_TOP, *(each.progress or 0 for each in shown))
        about = f" ({progress_label(check)}, after {check.steps} steps)"
        yield Text.assemble(("Progress against rate", "bold"), (about, "dim"))
        columns = [self._column(each, top, plain) for each in shown]
        rows = [Text().join(cells) for cells in zip(*columns, strict=True)]
        for row in rows:
            row.rstrip()
        yield from (row for row in rows if row.plain)
        if any(each.steps_needed for each in shown):
            yield Text("Under a rate is the step by which it would have begun to learn.", "dim")

    def _fitting(self, found: list[Point], room: int) -> list[Point]:
        """The user's rate, and those nearest the best."""
        best = max(found, key=lambda each: -math.inf if each.progress is None else each.progress)

        def distance(point: Point) -> float:
            return 0 if point.lr == self._check.lr else abs(math.log(point.lr / (best.lr or 1)))

        return sorted(sorted(found, key=distance)[:room], key=lambda each: each.lr)

    def _column(self, point: Point, top: float, plain: bool) -> list[Text]:
        colour, share = _COLOURS[point.health], max(point.progress or 0, 0)
        eighths = round(8 * _ROWS * share / top)
        full, rest = divmod(eighths, 8)
        bar = ["#"] * round(eighths / 8) if plain else ["█"] * full + [_EIGHTHS[rest]] * bool(rest)
        label = f"{share:.0%}" if point.progress is not None else "x" if plain else "×"
        rising = [(cell * _BAR, colour) for cell in bar] + [(label, colour)]
        rising += [("", "")] * (_ROWS + 1 - len(rising))
        is_own = point.lr == self._check.lr
        under = [
            (("-" if plain else "─") * _COLUMN, "dim"),
            (option_value(point.lr), "bold" if is_own else ""),
            (point.words, colour),
            (_roughly(point.steps_needed), "dim"),
            ("yours" if is_own else "", "bold"),
        ]
        return [Text(text.center(_COLUMN), style) for text, style in [*reversed(rising), *under]]
