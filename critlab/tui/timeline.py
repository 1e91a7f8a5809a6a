"""The run as one line: its phase at each moment, where the phase changed, and the cursor."""

from bisect import bisect_left, bisect_right

from critlab.diagnose.course import Course
from critlab.diagnose.verdict import judge
from critlab.session.records import Phase, Session
from critlab.tui.drawing.axis import Axis
from critlab.tui.drawing.canvas import Canvas
from critlab.tui.status import phase_ink
from critlab.tui.view import View

_RISING = (None, "ordered", "critical", "chaotic")
_SNAPSHOTS_PER_UPDATE = 250


class Timeline:
    """Judges each snapshot once, a few at a time, so that a long run opens at once."""

    def __init__(self) -> None:
        self._session: Session | None = None
        self._phases: list[Phase | None] = []
        self._inks: list[str] = []
        self._changes: list[int] = []  # snapshots whose phase is not that of the one before

    def update(self, session: Session) -> bool:
        """Judge some more of the session. True once all of it has been judged."""
        if session is not self._session:
            self._session, self._phases, self._inks, self._changes = session, [], [], []
        done = len(self._phases)
        if done == len(session.snapshots):
            return True
        first = session.snapshots[0]
        start = judge(session, first)
        for snapshot in session.snapshots[done : done + _SNAPSHOTS_PER_UPDATE]:
            course = Course(session, first, snapshot, start, judge(session, snapshot))
            phase = course.verdict.phase
            if self._phases and phase != self._phases[-1]:
                self._changes.append(len(self._phases))
            self._phases.append(phase)
            self._inks.append(phase_ink(course))
        return len(self._phases) == len(session.snapshots)

    def change_beside(self, session: Session, index: int, direction: int) -> int | None:
        """The nearest change of phase before or after a snapshot."""
        while not self.update(session):
            pass
        changes = self._changes
        place = bisect_right(changes, index) if direction > 0 else bisect_left(changes, index) - 1
        return changes[place] if 0 <= place < len(changes) else None

    def draw(self, canvas: Canvas, view: View, step: int) -> None:
        """`step` is how far training has come, which may be past the last snapshot."""
        snapshots, width = view.session.snapshots, canvas.width
        if width < 2:
            return
        end = max(view.session.total_steps or 0, step, snapshots[-1].step, 1)
        axis = Axis(0.5, end, log=True) if view.log_time else Axis(0, end)

        def latest(column: int) -> int:
            by = axis.value(min(1, (column + 1) / width))
            return max(0, bisect_right(snapshots, by, key=lambda snapshot: snapshot.step) - 1)

        canvas.put(0, 0, "─" * width, "faint")
        reached = max(step, snapshots[-1].step) if view.session.total_steps != 0 else end
        changes_so_far, before = 0, next(iter(self._phases), None)
        for column in range(axis.cell(reached, width) + 1):
            index, char = latest(column), "━"
            phase = self._phases[index] if index < len(self._phases) else None
            if (changes := bisect_right(self._changes, index)) > changes_so_far:
                changes_so_far, char = changes, _mark(before, phase)
            before = phase
            canvas.paste(column, 0, char, [self._inks[index] if phase else "muted"])
        at = reached if view.cursor is None else view.snapshot.step
        canvas.put(axis.cell(at, width), 0, "●", "bold")
        canvas.link(lambda column, _: f"seek({latest(column) if column else 0})")


def _mark(before: Phase | None, after: Phase | None) -> str:
    if after == before:
        return "┿"  # there and back within one column
    if after is None:
        return "✕"
    return "▲" if _RISING.index(after) > _RISING.index(before) else "▼"
