"""`critlab.sweep`, and a sweep as it and `critlab.load` give it."""

import numbers
import os
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from critlab.api.definitions import write_definitions
from critlab.api.result import Result
from critlab.config import make_config, model_name
from critlab.errors import CritlabError, InputError
from critlab.formatting import counted, listed, printable, tell
from critlab.report import figures
from critlab.report.progress import ProgressDisplay
from critlab.runs.feed import load
from critlab.runs.interrupts import Interrupts
from critlab.runs.task import code_to_run, file_options
from critlab.session.storage import StrPath, session_path, sessions_folder
from critlab.session.sweep import Value
from critlab.sweeps import summary
from critlab.sweeps.coordinator import Coordinator, prepare
from critlab.sweeps.feed import SweepFeed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Runs(Sequence[Result]):
    """Sessions that are read when they are asked for, since thousands may not fit in memory."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    @overload
    def __getitem__(self, index: int) -> Result: ...

    @overload
    def __getitem__(self, index: slice) -> "Runs": ...

    def __getitem__(self, index: int | slice) -> "Result | Runs":
        if isinstance(index, slice):
            return Runs(self._paths[index])
        return Result.of(load(self._paths[index]))

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'session')}>"


class Sweep:
    """A sweep as it stood when it was loaded."""

    def __init__(self, feed: SweepFeed) -> None:
        self._feed = feed

    @property
    def path(self) -> Path:
        """Its folder or its file."""
        return self._feed.folder

    @property
    def axes(self) -> dict[str, list[Value]]:
        return {axis.name: list(axis.values) for axis in self._feed.sweep.axes}

    @property
    def notes(self) -> list[str]:
        return list(self._feed.sweep.notes)

    @property
    def runs(self) -> Runs:
        """In the order of `to_frame`'s rows, without the runs that have no session."""
        return Runs([outcome.path for outcome in self._feed.outcomes if outcome.readable])

    def to_frame(self, table: str = "runs") -> "pd.DataFrame":
        """A table of `critlab export`: runs, findings or curves."""
        from critlab.report.tidy import to_frame

        return to_frame(self._feed, table)

    def plot(self, name: str | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """A plot of `critlab export`, such as "accuracy", or else all on one sheet.

        With `ax` it is drawn there, in your own style.
        """
        figures.require()
        from critlab.report.figures.sheet import draw

        return draw(self._feed, name, on=ax)

    def __repr__(self) -> str:
        from critlab.report.sweep import seeds_counted

        feed = self._feed
        axes = listed([f"{len(axis.values):,} {axis.name}" for axis in feed.sweep.axes])
        states = ", ".join(f"{count:,} {state}" for state, count in feed.counts().most_common())
        found = summary.healths(feed.outcomes)
        healths = ", ".join(f"{found[h]:,} {h}" for h in summary.WORST_FIRST if found[h])
        shape = ", ".join(filter(None, [axes, seeds_counted(feed.sweep)]))
        return printable(f"<Sweep, {shape}: {'; '.join(filter(None, [states, healths]))}>")

    def __rich__(self) -> Any:
        from critlab.report.sweep import sweep_report

        return sweep_report(self._feed)


def sweep(
    axes: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: int | Iterable[int] | None = None,
    out: StrPath | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    config: StrPath | None = None,
    progress: bool = True,
    **options: object,
) -> Sweep:
    """Run every combination in `axes` for each seed, as `critlab sweep --batch` does.

    axes: such as {"depth": [4, 8], "lr": "1e-4:1e-1:4:log"}. A key that `model` takes as a keyword
        goes to it.
    seeds: how many, or a list of them.
    out: the folder. Unset, the same call finds the same one, and does only the runs it lacks.
    options: those of `critlab.run`, such as `epochs=2` or `model=build`.

    Bad input raises `InputError`, and a sweep whose every run failed `CritlabError`. A signal has
    its usual effect once the runs under way are saved.
    """
    if not isinstance(axes, Mapping | None):
        raise InputError(f"`axes` must be a dict such as {{'depth': [4, 8]}}, not {axes!r}.")
    swept, say = dict(axes or {}), tell if progress else lambda _: None
    if seeds is not None and not isinstance(seeds, numbers.Integral):
        if "seed" in swept or not isinstance(seeds, Iterable):
            raise InputError("`seeds` is a whole number, or a list in place of the axis 'seed'.")
        swept["seed"], seeds = seeds, None
    sources = [{} if config is None else file_options(config, say), options]
    if "model" not in options and (notice := code_to_run(make_config(sources[0]))):
        tell(notice)
    _put_in_a_file(
        swept, options, sessions_folder() / "models" if out is None else session_path(out)
    )
    with ProgressDisplay() if progress else nullcontext() as display:
        live, settings, notes = prepare(
            swept,
            sources,
            seeds=None if seeds is None else int(seeds),
            out=out,
            workers=workers,
            scheduler=scheduler,
            announce=display.announce if display else say,
            import_path=[os.path.abspath(folder) for folder in sys.path],  # noqa: PTH100
        )
    for note in notes:
        say(f"Note: {note}")
    interrupts = Interrupts()
    try:
        with ProgressDisplay(unit="run") if progress else nullcontext() as display:
            coordinator = Coordinator(live, settings, interrupts, display)
            coordinator.run()
        coordinator.raise_if_all_refused()
    finally:
        live.remove()
    feed = coordinator.feed
    if interrupts.signal:
        tell(coordinator.ending("call"))
        signal.raise_signal(interrupts.signal)
    elif failed := [outcome for outcome in feed.outcomes if outcome.state == "failed"]:
        why = f"{counted(len(failed), 'run')} failed, such as {failed[0].path}: {failed[0].message}"
        if len(failed) == len(feed.outcomes):
            raise CritlabError(why)
        tell(why)
    else:
        say(coordinator.ending("call"))
    return Sweep(feed)


def _put_in_a_file(axes: dict[str, Any], options: dict[str, object], folder: Path) -> None:
    """Workers are other processes, which cannot import a notebook, and must not run a script."""
    swept = axes["model"] if isinstance(axes.get("model"), list | tuple) else []
    models = [options.get("model"), *swept]
    own: list[Any] = [
        m for m in models if callable(m) and model_name.split(m)[0] == model_name.MAIN
    ]
    if not own:
        return
    file = write_definitions(own, folder)
    names = {id(model): f"{file}:{model.__name__}" for model in own}
    fixed, *swept = (names.get(id(model), model) for model in models)
    options |= {"model": fixed} if fixed else {}
    axes |= {"model": swept} if swept else {}
