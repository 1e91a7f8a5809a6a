"""What the panels draw: sessions, and the user's place in them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import get_args

from critlab.diagnose.verdict import last_usable
from critlab.formatting import number
from critlab.report.health import layer_index, problems, verdict_at
from critlab.session.measures import MEASURES, Group, present
from critlab.session.records import Finding, Session, Severity, Snapshot, Values, Verdict
from critlab.tui.drawing.axis import Axis
from critlab.tui.drawing.box import Memo
from critlab.tui.drawing.canvas import length, shorten


@dataclass
class View:
    """One session, or several to compare. Panels read it and never change it."""

    sessions: list[Session]
    names: list[str]
    cursor: int | None = None  # index of the snapshot in view; None follows the newest
    layer: int | None = None  # the selected one
    code: str | None = None  # of the selected finding
    raw: bool = False  # chi, its product and the gain with widening counted
    log_time: bool = False
    image: int = 0  # which recorded input's maps
    enlarged: int | None = None  # which of those maps fills its panel
    _verdicts: defaultdict[int, Memo] = field(default_factory=lambda: defaultdict(Memo))
    _measured: Memo = field(default_factory=Memo)

    @property
    def comparing(self) -> bool:
        return len(self.sessions) > 1

    @property
    def session(self) -> Session:
        """The session that the cursor moves through: the one that has run longest."""
        return max(self.sessions, key=lambda s: self.time(s.snapshots[-1]) if s.snapshots else -1)

    @property
    def last(self) -> int:
        return len(self.session.snapshots) - 1

    @property
    def index(self) -> int:
        return self.last if self.cursor is None else min(self.cursor, self.last)

    @property
    def snapshot(self) -> Snapshot:
        return self.session.snapshots[self.index]

    @property
    def history(self) -> tuple[object, ...]:
        """All that a plot of the whole run depends on. The cursor is no part of it."""
        lengths = [len(session.snapshots) for session in self.sessions]
        return (*self.sessions, lengths, self.raw, self.log_time)

    @property
    def trains(self) -> bool:
        """Whether there is, or will be, more than one snapshot."""
        return self.last > 0 or (self.session.status == "running" and self.session.total_steps != 0)

    @property
    def verdict(self) -> Verdict:
        return self.verdict_of(self.session)

    def verdict_of(self, session: Session) -> Verdict:
        """At the cursor."""
        now = self.now(session)
        depends_on = (id(now), len(session.snapshots), session.verdict)
        return self._verdicts[id(session)].get(depends_on, lambda: verdict_at(session, now))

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

        return not self._measured.get(self.history, measured).isdisjoint(keys)

    @property
    def depth(self) -> int:
        return max(len(session.layers) for session in self.sessions)

    @property
    def time_unit(self) -> str:
        in_epochs = not self.log_time and all(s.steps_per_epoch for s in self.sessions)
        return "epoch" if in_epochs else "step"

    def time(self, snapshot: Snapshot) -> float:
        return snapshot.epoch if self.time_unit == "epoch" else snapshot.step

    def time_axis(self) -> Axis:
        first, last = (self.time(self.session.snapshots[index]) for index in (0, -1))
        if self.log_time:
            return Axis(max(first, 0.5), max(last, 2 * first, 2), log=True, whole=True)
        return Axis(first, last if last > first else first + 1, whole=self.time_unit == "step")

    def index_at(self, session: Session, time: float) -> int:
        """The latest snapshot of a session by that time, or else its first."""
        by_epoch = self.time_unit == "epoch"
        after = bisect_right(session.snapshots, time, key=lambda s: s.epoch if by_epoch else s.step)
        return max(after - 1, 0)

    def now(self, session: Session) -> Snapshot:
        """A session's snapshot at the cursor."""
        if session is self.session:
            return self.snapshot
        now = session.snapshots[self.index_at(session, self.time(self.snapshot))]
        # A run that diverged stays where it last measured anything.
        return min(now, last_usable(session) or now, key=lambda snapshot: snapshot.step)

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
