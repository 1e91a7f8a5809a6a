"""What the panels draw: sessions, and the user's place in them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import get_args

from critlab.diagnose.verdict import last_usable
from critlab.formatting import number
from critlab.report.comparison import Comparison
from critlab.report.health import index_by, layer_index, problems, verdict_by
from critlab.session.measures import MEASURES, Group, present
from critlab.session.records import Finding, Session, Severity, Snapshot, Values, Verdict
from critlab.session.traces import last_step
from critlab.tui.drawing.axis import Axis
from critlab.tui.drawing.box import Memo
from critlab.tui.drawing.canvas import length, shorten


@dataclass
class View:
    """One session, or several to compare. Panels read it and never change it."""

    sessions: list[Session]
    names: list[str]
    cursor: int | None = None  # the step in view; None follows the newest
    layer: int | None = None  # the selected one
    code: str | None = None  # of the selected finding
    each: bool = False  # in a comparison, seeds are not grouped
    raw: bool = False  # chi, its product and the gain with widening counted
    log_time: bool = False
    image: int = 0  # which recorded input's maps
    enlarged: int | None = None  # which of those maps fills its panel
    _verdicts: defaultdict[int, Memo] = field(default_factory=lambda: defaultdict(Memo))
    _measured: Memo = field(default_factory=Memo)
    _comparison: Memo = field(default_factory=Memo)
    _index: Memo = field(default_factory=Memo)
    _longest: Memo = field(default_factory=Memo)

    @property
    def comparing(self) -> bool:
        return len(self.sessions) > 1

    @property
    def comparison(self) -> Comparison:
        sessions, names = self.sessions, self.names
        return self._comparison.get(
            (*sessions, self.each), lambda: Comparison.of(names, sessions, self.each)
        )

    @property
    def session(self) -> Session:
        """The session that the cursor moves through: the one that has run longest."""

        def length(session: Session) -> float:
            return self.time_at(session, last_step(session)) if session.snapshots else -1

        if not self.comparing:
            return self.sessions[0]
        lengths = [len(session.snapshots) for session in self.sessions]
        return self._longest.get((*self.sessions, lengths), lambda: max(self.sessions, key=length))

    @property
    def last(self) -> int:
        return len(self.session.snapshots) - 1

    @property
    def start(self) -> int:
        return self.session.snapshots[0].step

    @property
    def end(self) -> int:
        """The last step of which anything is known."""
        return last_step(self.session)

    @property
    def step(self) -> int:
        return self.end if self.cursor is None else self.cursor

    @property
    def has_history(self) -> bool:
        return self.last >= 0 and self.end > self.start

    @property
    def index(self) -> int:
        """Of the snapshot in view."""
        session = self.session
        depends_on = (session, self.last, self.cursor)
        return self._index.get(depends_on, lambda: _usable_index(session, self.step))

    @property
    def snapshot(self) -> Snapshot:
        return self.session.snapshots[self.index]

    @property
    def history(self) -> tuple[object, ...]:
        """All that a plot of the whole run depends on. The cursor is no part of it."""
        lengths = [(len(session.snapshots), last_step(session)) for session in self.sessions]
        return (*self.sessions, lengths, self.raw, self.log_time, self.each)

    @property
    def trains(self) -> bool:
        """Whether there is, or will be, more than one snapshot."""
        is_due = self.session.status == "running" and self.session.total_steps != 0
        return self.last > 0 or self.has_history or is_due

    @property
    def verdict(self) -> Verdict:
        return self.verdict_of(self.session)

    def verdict_of(self, session: Session) -> Verdict:
        """At the cursor."""
        step = self.step_of(session)
        depends_on = (step, len(session.snapshots), session.verdict, session.alerts)
        return self._verdicts[id(session)].get(depends_on, lambda: verdict_by(session, step))

    @property
    def finding(self) -> Finding | None:
        """The selected one, if it holds at the cursor, or else the worst."""
        findings = self.verdict.findings
        return next((f for f in findings if f.code == self.code), next(iter(findings), None))

    def flagged(self) -> dict[int | None, Severity]:
        """The layers that a warning or a fault names, each with its worst."""
        findings = [] if self.comparing else problems(self.verdict)
        return {layer_index(self.session, f): f.severity for f in reversed(findings)}

    def has(self, keys: Iterable[str]) -> bool:
        """Whether any session has any of these measures."""

        def measured() -> set[str]:
            groups = get_args(Group)
            return {m.key for session in self.sessions for m in present(session, *groups)}

        lengths = [len(session.snapshots) for session in self.sessions]
        return not self._measured.get((*self.sessions, lengths), measured).isdisjoint(keys)

    @property
    def depth(self) -> int:
        return max(len(session.layers) for session in self.sessions)

    @property
    def time_unit(self) -> str:
        in_epochs = not self.log_time and all(s.steps_per_epoch for s in self.sessions)
        return "epoch" if in_epochs else "step"

    def time(self, snapshot: Snapshot) -> float:
        return snapshot.epoch if self.time_unit == "epoch" else snapshot.step

    def time_at(self, session: Session, step: float) -> float:
        return step / self._steps_per_unit(session)

    def step_at(self, session: Session, time: float) -> float:
        return time * self._steps_per_unit(session)

    def _steps_per_unit(self, session: Session) -> int:
        return (session.steps_per_epoch or 1) if self.time_unit == "epoch" else 1

    @property
    def cursor_time(self) -> float | None:
        """None at the end of the run, where no cursor is drawn."""
        return None if self.cursor is None else self.time_at(self.session, self.cursor)

    def time_axis(self) -> Axis:
        first, last = (self.time_at(self.session, step) for step in (self.start, self.end))
        if self.log_time:
            return Axis(max(first, 0.5), max(last, 2 * first, 2), log=True, whole=True)
        return Axis(first, last if last > first else first + 1, whole=self.time_unit == "step")

    def index_at(self, session: Session, time: float) -> int:
        """The latest snapshot of a session by that time, or else its first."""
        return index_by(session, round(self.step_at(session, time)))

    def step_of(self, session: Session) -> int:
        """A session's step at the cursor."""
        if session is self.session:
            return self.step
        if self.cursor is None:
            return last_step(session)
        return self.cursor * self._steps_per_unit(session) // self._steps_per_unit(self.session)

    def now(self, session: Session) -> Snapshot:
        """A session's snapshot at the cursor."""
        if session is self.session:
            return self.snapshot
        return session.snapshots[_usable_index(session, self.step_of(session))]

    def samples(self, session: Session, count: int) -> list[Snapshot]:
        """About `count` snapshots along the time axis, so that a long run costs no more to draw."""
        if len(session.snapshots) <= count:
            return session.snapshots
        axis = self.time_axis()
        indices = {self.index_at(session, axis.value(i / count)) for i in range(count)}
        return [session.snapshots[i] for i in sorted(indices | {0, len(session.snapshots) - 1})]

    def chi(self, session: Session, snapshot: Snapshot) -> Values:
        return MEASURES["chi" if self.raw else "chi_per_unit"].values(session, snapshot)

    def gain(self, session: Session, snapshot: Snapshot) -> Values:
        return MEASURES["gain" if self.raw else "net_gain"].values(session, snapshot)

    def product(self, session: Session, snapshot: Snapshot) -> Values:
        return MEASURES["product" if self.raw else "net_product"].values(session, snapshot)

    def layer_name(self, index: int, width: int) -> str:
        """Names that are cut short can look alike, so those are numbered."""
        name = f"layer {index + 1}" if self.comparing else self.session.layers[index].name
        if length([(name, "")]) <= width:
            return name
        place = f"{index + 1} "
        return place + shorten(name, width - len(place))

    def moment(self, snapshot: Snapshot) -> str:
        """'epoch 2.5' or 'step 300'."""
        if self.time_unit == "step" or snapshot.epoch < 1:
            return f"step {snapshot.step:,}"
        whole = snapshot.epoch == int(snapshot.epoch)
        return f"epoch {int(snapshot.epoch) if whole else number(snapshot.epoch)}"


def _usable_index(session: Session, step: int) -> int:
    """A run that diverged stays where it last measured anything."""
    last = last_usable(session)
    return index_by(session, min(step, last.step) if last else step) if session.snapshots else -1
