"""Works through the runs that a sweep's folder lacks: in this process, or behind the screen."""

import importlib.util
import os
import shlex
import signal
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from types import ModuleType

import msgspec

from critlab.config import make_config
from critlab.errors import InputError, describe_failure
from critlab.runs.control import detach, take_over
from critlab.runs.interrupts import Interrupts
from critlab.runs.task import Result, Task
from critlab.session import index
from critlab.session.claim import holding
from critlab.session.files import save
from critlab.session.journal import remove_journal
from critlab.session.live import PAUSE, RUN, Busy, LiveFile, Progress
from critlab.session.records import Session
from critlab.session.storage import StrPath
from critlab.session.sweep import Value
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.outcome import Outcome
from critlab.sweeps.plan import claim_folder, folder_for, plan_sweep, run_config
from critlab.sweeps.pool import LocalPool, Pool

_MOST_WORKERS = 1024


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What one command asks for. The folder may have more seeds, from an earlier one."""

    seeds: list[int]
    device: str = "auto"
    workers: int | None = None
    scheduler: str | None = None
    import_path: list[str] = []  # for this machine's workers, if it is not Python's own


def _cluster() -> ModuleType:
    if importlib.util.find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask, the `cluster` extra: pip install distributed")
    return importlib.import_module("critlab.sweeps.cluster")


def prepare(
    swept: Sequence[str] | Mapping[str, object],
    sources: Sequence[Mapping[str, object]],
    *,
    seeds: int | None,
    out: StrPath | None,
    workers: int | None,
    scheduler: str | None,
    announce: Callable[[str], None],
    import_path: Sequence[str] = (),
) -> tuple[LiveFile, Settings, list[str]]:
    """Check all that can be checked, and claim the folder. With them come the sweep's notes."""
    if out == "":
        raise InputError("--out needs the name of a folder.")
    if workers is not None and scheduler is not None:
        raise InputError("--workers is for this machine: a cluster has its own. Give one of them.")
    if workers is not None and workers not in range(1, _MOST_WORKERS + 1):
        raise InputError(f"--workers must be from 1 to {_MOST_WORKERS:,}, not {workers!r}.")
    device = make_config(*({"device": s["device"]} for s in sources if "device" in s)).device
    sweep = plan_sweep(swept, sources, seeds, announce, load_named=scheduler is None)
    if scheduler is not None:
        announce("Connecting to the scheduler")
        _cluster().connect(scheduler).close()
    settings = Settings(
        seeds=sweep.seeds,
        device=device,
        workers=workers and int(workers),
        scheduler=scheduler,
        import_path=list(import_path) if any(sweep.values_of("model")) else [],
    )
    return claim_folder(sweep, folder_for(sweep, out)), settings, sweep.notes


def launch_sweep(live: LiveFile, settings: Settings) -> None:
    """Go on in a process that outlives this one."""
    detach("critlab.sweeps.coordinator", settings, live)


class Coordinator:
    """Holds the lock on a sweep's manifest, where viewers read its progress and leave requests."""

    def __init__(
        self,
        live: LiveFile,
        settings: Settings,
        interrupts: Interrupts,
        listener: Callable[[Progress], None] | None = None,
    ) -> None:
        self.feed = SweepFeed(live.path.parent, settings.seeds)
        self.problems: dict[Path, Result] = {}  # of the runs that could not begin, or crashed
        self._live, self._settings = live, settings
        self._interrupts, self._listener = interrupts, listener
        # Seed by seed, so that the whole grid can be seen early.
        places: dict[Value, int] = {seed: at for at, seed in enumerate(settings.seeds)}
        missing = sorted(
            (o for o in self.feed.outcomes if not (o.complete or o.foreign)),
            key=lambda o: places[o.run.seed],
        )
        self._queue = deque(missing)
        self._outcomes = {outcome.path: outcome for outcome in missing}
        self._paused = False
        self._seconds, self._done_before = 0.0, self.feed.done
        self._warm: tuple[float, float] | None = None  # the time and share done at the first gain
        self._report_gap = 0.2 + 1e-5 * len(self.feed.outcomes)

    def run(self) -> None:
        index.remember(self.feed.folder)
        if self._queue:
            listening = self._interrupts.listening(self._live.stop_requested)
            with listening, closing(self._open()) as pool:
                self._work(pool)
        self.feed.poll()

    def raise_if_all_refused(self) -> None:
        """Bad input that only the runs could find leaves nothing behind, as it does for one run."""
        refused = {path for path, result in self.problems.items() if result.exit_status == 2}
        if len(refused) < len(self.feed.outcomes):
            return
        whole = SweepFeed(self.feed.folder)
        if all(outcome.path in refused and not outcome.history for outcome in whole.outcomes):
            for path in (*refused, whole.manifest):
                path.unlink(missing_ok=True)
        raise InputError(self.problems[self.feed.outcomes[0].path].problem)

    def ending(self, request: str) -> str:
        """How it went, for whoever made the `request`: a command, or a call."""
        feed, interrupts = self.feed, self._interrupts
        folder = shlex.quote(str(feed.folder))
        if feed.complete:
            return f"Saved {folder}"
        if all(outcome.complete or outcome.foreign for outcome in feed.outcomes):
            return f"Saved {folder}, but for the runs whose files hold other sessions."
        why = interrupts.message if interrupts.pending else "Some runs did not finish."
        return f"{why} Saved so far in {folder}. The same {request} does the rest."

    def _open(self) -> Pool:
        settings = self._settings
        if settings.scheduler is None:
            in_torch = any(self.feed.sweep.values_of("model"))
            runs, path = len(self._queue), settings.import_path
            return LocalPool(settings.device, runs, settings.workers, in_torch, path)
        pool: Pool = _cluster().ClusterPool(settings.scheduler, settings.device)
        return pool

    def _work(self, pool: Pool) -> None:
        reported, stopping = time.monotonic(), False
        while pool.busy or self._queue:
            self._live.require_held()
            if self._interrupts.pending and not stopping:
                stopping = True
                self._queue.clear()
                pool.stop(self._interrupts.signal or signal.SIGTERM)
            self._follow_pause(pool)
            while self._queue and pool.has_room and not self._paused:
                pool.start(self._task(self._queue.popleft()))
            if (elapsed := time.monotonic() - reported) >= self._report_gap:
                self._report(pool, elapsed)
                reported += elapsed
            for task, result in pool.wait(0.1):
                if result.problem and not self._interrupts.pending:
                    self._record_problem(task, result)

    def _task(self, outcome: Outcome) -> Task:
        sweep, (_, point, seed) = self.feed.sweep, outcome.run
        options = run_config(sweep, point, seed, self.feed.folder).to_dict()
        inputs = sweep.inputs_at(point)
        return Task(options, str(outcome.path), inputs, resumed=bool(outcome.history))

    def _follow_pause(self, pool: Pool) -> None:
        # A pause is repeated, for the run that was only starting when it came.
        wanted = self._live.request() == PAUSE
        if wanted or self._paused:
            self._paused = pool.steer(PAUSE if wanted else RUN) and wanted

    def _record_problem(self, task: Task, result: Result) -> None:
        """A run that measured nothing leaves a session that says why."""
        path = Path(task.path)
        self.problems[path] = result
        outcome = self._outcomes[path]
        self.feed.refresh(outcome)
        if not outcome.history:
            failed = Session(
                status="failed",
                message=result.problem,
                origin=make_config(task.options).origin,
                config=task.options,
                inputs=task.inputs,
            )
            with suppress(Busy), holding(path):
                remove_journal(path)
                save(failed, path)

    def _report(self, pool: Pool, elapsed: float) -> None:
        self._seconds += 0 if self._paused else elapsed
        self.feed.poll()
        counts, done = self.feed.counts(), self.feed.done
        ended = counts["finished"] + counts["diverged"] + len(self.problems)
        if self._warm is None and done > self._done_before:
            self._warm = (self._seconds, done)
        since, done_then = self._warm or (0.0, done)
        gained = done - done_then
        progress = Progress(
            state="paused" if self._paused else "running",
            activity=pool.activity or ("" if ended else f"Running: {done:.0%}"),
            is_update=not pool.activity and done > self._done_before,
            step=min(ended, len(self.feed.outcomes)),
            total_steps=len(self.feed.outcomes),
            seconds=self._seconds,
            seconds_left=(self._seconds - since) * (1 - done) / gained if gained > 0 else None,
            pid=os.getpid(),
        )
        self._live.publish(progress)
        if self._listener:
            self._listener(progress)


def _main() -> None:
    settings, live = take_over(Settings)
    try:
        Coordinator(live, settings, Interrupts()).run()
    except Exception as error:
        live.publish(Progress(state="failed", activity=describe_failure(error)))
        raise
    live.remove()


if __name__ == "__main__":
    _main()
