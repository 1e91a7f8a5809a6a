"""One check, of any network that can be rehearsed."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from critlab.config import command_line
from critlab.diagnose.check.forecast import RunLength
from critlab.diagnose.check.loss import DECAY, Flaw, far_targets, loss_flaws, wiring_flaws
from critlab.diagnose.check.progress import LEARNING, final_progress
from critlab.diagnose.check.verdict import check_verdict, has_helped
from critlab.diagnose.findings import weighed_hits
from critlab.diagnose.limits import LIMITS
from critlab.diagnose.remedies import Remedy, afresh, rerun
from critlab.errors import InputError
from critlab.formatting import option_value, printable
from critlab.measure.rehearsal import Mend, Rehearsal
from critlab.runs.check.search import Search
from critlab.runs.recorder import Recorder
from critlab.session.live import Progress
from critlab.session.records import Check, Session, Snapshot, TriedRemedy, recorded

_USUAL_TRIALS = 5  # for the progress bar

Listener = Callable[[Progress], None]


class Restart(NamedTuple):
    """The network with a better start."""

    rehearsal: Rehearsal
    change: str  # as in "after tuning"
    remedy: Remedy


# From the rehearsal, and the remedy that the reading gave for its start.
Restarter = Callable[[Rehearsal, Remedy], Restart | None]


class Checker:
    """`steps` is the usual length of a trial, and `run` that of the run to forecast."""

    def __init__(self, steps: int, run: RunLength, listener: Listener | None = None) -> None:
        self._steps, self._run, self._listener = steps, run, listener
        self._taken = self._planned = 0
        self._offers: dict[str, Remedy] = {}  # by code: better starts that were seen to help
        self._began = time.monotonic()

    def run(
        self, snapshot: Snapshot, session: Session, rehearsal: Rehearsal, restart: Restarter
    ) -> Session:
        """`snapshot` is the reading of the start. The result is `session`, finished and judged."""
        with Recorder() as recorder:
            recorder.begin(session)
            recorder.add(snapshot)
        search = self._search(rehearsal, session.verdict.health == "healthy")
        flaws = list(loss_flaws(search.look, search.task, session.structure.output_activation))
        if all(flaw.has_floor for flaw in flaws):
            search.run()
        else:
            search.run_without_progress()
        if not flaws and search.is_held_back and (far := far_targets(search.look, search.task)):
            flaws.append(far)
        flaws += wiring_flaws(rehearsal.wiring())
        if any(finding.code == "cut_gradient" for finding in session.verdict.findings):
            flaws = [flaw for flaw in flaws if flaw.code != "no_gradient"]
        forecast, setup = search.forecast, rehearsal.setup
        session.check = Check(
            lr=setup.lr,
            optimizer=setup.optimizer,
            steps=self._steps,
            total_steps=self._run.steps,
            baseline=search.baseline,
            warms_up=setup.warms_up,
            suggested_lr=search.suggested_lr,
            lr_range=forecast.working_rates(),
            needs_warmup=forecast.needs_warmup(),
            trials=search.judged(),
            remedies=list(self._remedies(session, search, rehearsal, flaws, restart)),
        )
        snapshot.seconds = round(time.monotonic() - self._began, 3)
        return check_verdict(session, forecast, flaws, self._offers)

    def _remedies(
        self,
        session: Session,
        search: Search,
        rehearsal: Rehearsal,
        flaws: list[Flaw],
        restart: Restarter,
    ) -> Iterator[TriedRemedy]:
        """Each is tried on top of those before it, since one fault can hide another's remedy."""
        mend, given = Mend(), rehearsal
        waiting = [*_of_the_inputs(session, search), *flaws]
        while waiting:
            flaw = waiting.pop(0)
            if flaw.mend and (mended := given.mended(mend.then(flaw.mend))):
                try:
                    before, search = search, self._best_of(mended)
                except InputError:  # Muon, for one, takes no biases
                    continue
                mend, rehearsal = mend.then(flaw.mend), mended
                yield _tried(flaw.code, flaw.change, before, search)
                last = None if mend.drop_activation else session.structure.output_activation
                known = {each.code for each in flaws}
                hidden = [
                    f for f in loss_flaws(search.look, search.task, last) if f.code not in known
                ]
                flaws += hidden
                waiting += hidden
        if final_progress(search.forecast.best) >= LEARNING or search.baseline == "trained":
            return
        hits, _ = weighed_hits(session, session.snapshots[0], LIMITS)
        code = next((code for code, hit in hits.items() if hit.severity != "note"), None)
        if code in {flaw.code for flaw in flaws} or mend.standardise_inputs:
            return
        if code is None and (tried := self._without_decay(session, search, given, mend)):
            flaws.append(DECAY)
            yield tried
            return
        if code is None and (flaws or search.forecast.learns or search.forecast.best.blew_up):
            return
        self._announce("Trying a better start")
        if found := restart(rehearsal, hits[code].remedy() if code else afresh(session)):
            after = self._best_of(found.rehearsal)
            tried = _tried(code or "stalled", found.change, search, after)
            if tried.helped:
                self._offers[tried.code] = _with_its_rate(found.remedy, tried)
            yield tried

    def _without_decay(
        self, session: Session, search: Search, given: Rehearsal, mend: Mend
    ) -> TriedRemedy | None:
        """Only if that helps, since nothing else shows that a decay is too heavy."""
        mended = given.setup.decays_heavily and given.mended(mend._replace(drop_decay=True))
        if not mended:
            return None
        tried = _tried(DECAY.code, DECAY.change, search, self._best_of(mended))
        if not tried.helped:
            return None
        remedy = rerun(session, DECAY.remedy, weight_decay=0.0)
        self._offers[DECAY.code] = _with_its_rate(remedy, tried)
        return tried

    def _best_of(self, rehearsal: Rehearsal) -> Search:
        search = self._search(rehearsal, start_is_sound=True)
        if math.isfinite(search.look.loss):
            search.find_best()
        else:
            search.run()
        return search

    def _search(self, rehearsal: Rehearsal, start_is_sound: bool) -> Search:
        self._planned = self._taken + _USUAL_TRIALS * self._steps
        return Search(rehearsal, self._steps, self._run, start_is_sound, self._on_step)

    def _announce(self, activity: str) -> None:
        if self._listener:
            self._listener(Progress(state="running", activity=activity))

    def _on_step(self, loss: float) -> None:
        self._taken += 1
        if self._taken >= self._planned:
            self._planned += self._steps
        if self._listener:
            self._listener(
                Progress(
                    state="running",
                    step=self._taken,
                    total_steps=self._planned,
                    train_loss=recorded(loss),
                )
            )


def _of_the_inputs(session: Session, search: Search) -> Iterator[Flaw]:
    """The reading's finding on their scale, if it may be what holds the user's rate back."""
    for each in session.verdict.findings:
        if each.code == "input_scale" and not search.trains_as_set_up:
            mend, change = Mend(standardise_inputs=True), "with standardised inputs"
            yield Flaw(each.code, each.severity, each.evidence, each.remedy, mend, change)


def _tried(code: str, change: str, before: Search, after: Search) -> TriedRemedy:
    old, new = before.forecast, after.forecast
    return TriedRemedy(
        code=code,
        change=change,
        before=old.judged(old.best),
        after=new.judged(new.best),
        helped=new.learns and has_helped(old.best, new.best),
        suggested_lr=after.safe_rate() if new.learns else None,
    )


def _with_its_rate(remedy: Remedy, tried: TriedRemedy) -> Remedy:
    """The one that suits the new start."""
    text = f"{remedy.text} Then use a rate of {option_value(tried.suggested_lr)}."
    if not (remedy.config and tried.suggested_lr):
        return Remedy(text, remedy.command)
    config = dataclasses.replace(remedy.config, lr=tried.suggested_lr)
    return Remedy(text, printable(command_line(config)))
