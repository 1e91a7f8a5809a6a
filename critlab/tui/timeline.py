"""The run as one line: its health at each moment, where that changed, and the cursor."""

import time
from bisect import bisect_left, bisect_right

from critlab.diagnose.verdict import health_at, last_usable
from critlab.session.records import Health, Session
from critlab.tui.drawing.axis import Axis
from critlab.tui.drawing.canvas import Canvas
from critlab.tui.drawing.inks import HEALTH_INKS, HEALTH_SIGNS
from critlab.tui.view import View

_RISING = (None, "healthy", "doubtful", "failing")
_SECONDS_PER_UPDATE = 0.008
# Where colour cannot say it, the line itself does.
_STROKES = {"doubtful": "~", "failing": "×"}


class Timeline:
    """Judges each snapshot once, a few at a time, so that a long run opens at once."""

    def __init__(self) -> None:
        self._session: Session | None = None
        self._status = ""
        self._healths: list[Health | None] = []
        self._changes: list[int] = []  # snapshots whose health is not that of the one before

    def update(self, session: Session) -> bool:
        """Judge some more of the session. True once all of it has been judged."""
        healths, snapshots = self._healths, session.snapshots
        if session is not self._session or session.status != self._status:
            # How a run ended bears on its last snapshots.
            kept = max(0, len(healths) - 2) if session is self._session else 0
            self._session, self._status = session, session.status
            del healths[kept:], self._changes[bisect_left(self._changes, kept) :]
        last = last_usable(session)
        # Only an ended run's final verdict holds for good from its last usable snapshot on.
        final = session.verdict.health if session.status != "running" else None
        until = time.perf_counter() + _SECONDS_PER_UPDATE
        while len(healths) < len(snapshots) and time.perf_counter() < until:
            snapshot = snapshots[len(healths)]
            is_final = final and last and snapshot.step >= last.step
            health = final if is_final else health_at(session, snapshot)
            if healths and health != healths[-1]:
                self._changes.append(len(healths))
            healths.append(health)
        return len(healths) == len(snapshots)

    def change_beside(self, session: Session, index: int, direction: int) -> int | None:
        """The nearest change of health before or after a snapshot."""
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
        reached = max(step, snapshots[-1].step) if view.session.total_steps else end
        changes_so_far = 0
        for column in range(axis.cell(reached, width) + 1):
            index = latest(column)
            health = self._healths[index] if index < len(self._healths) else None
            char = "━" if canvas.shaded else _STROKES.get(health or "", "━")
            if (changes := bisect_right(self._changes, index)) > changes_so_far:
                # The worst that it changed to, so that a short fault is not lost in its column.
                new = (self._healths[at] for at in self._changes[changes_so_far:changes])
                changes_so_far, health = changes, max(new, key=_RISING.index)
                char = HEALTH_SIGNS[health]
            canvas.paste(column, 0, char, [HEALTH_INKS[health]])
        at = reached if view.cursor is None else view.snapshot.step
        canvas.put(axis.cell(at, width), 0, "●", "bold")
        canvas.link(lambda column, _: f"seek({latest(column) if column else 0})")
