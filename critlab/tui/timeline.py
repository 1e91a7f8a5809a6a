"""The run as one line: its health at each moment, where that changed, and the cursor."""

import math
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from critlab.diagnose.verdict import last_usable
from critlab.report.health import RISING, alert_health, health_by, index_by
from critlab.session.records import Health, Session
from critlab.tui.drawing.axis import Axis
from critlab.tui.drawing.canvas import Canvas
from critlab.tui.drawing.inks import HEALTH_INKS, HEALTH_SIGNS
from critlab.tui.view import View

_SECONDS_PER_UPDATE = 0.008
# Where colour cannot say it, the line itself does.
_STROKES = {"doubtful": "~", "failing": "×"}


class Timeline:
    """Judges each snapshot and alert once, a few at a time, so that a long run opens at once."""

    def __init__(self) -> None:
        self._session: Session | None = None
        self._news: object = None
        self._settled = 0  # what comes later cannot alter the health before this step
        self._next: int | None = None  # the step to judge
        self._steps: list[int] = []  # the first, and those at which the health changed
        self._healths: list[Health | None] = []

    def update(self, session: Session) -> bool:
        """Judge some more of the session. True once all of it has been judged."""
        if not session.snapshots:
            return True
        news = (len(session.snapshots), len(session.alerts), session.status, session.verdict)
        if session is not self._session or news != self._news:
            self._take_up(session)
            self._session, self._news = session, news
        until = time.perf_counter() + _SECONDS_PER_UPDATE
        while self._next is not None and time.perf_counter() < until:
            health = health_by(session, self._next)
            if [health] != self._healths[-1:]:
                self._steps.append(self._next)
                self._healths.append(health)
            self._next = moment_beside(session, self._next, 1)
        return self._next is None

    def _take_up(self, session: Session) -> None:
        if session is not self._session:
            self._next = session.snapshots[0].step
        else:
            self._next = self._settled if self._next is None else min(self._next, self._settled)
        kept = bisect_left(self._steps, self._next) if session is self._session else 0
        del self._steps[kept:], self._healths[kept:]
        # Alerts are in another file than snapshots, and may be seen one snapshot late.
        last = last_usable(session) or session.snapshots[0]
        self._settled = session.snapshots[index_by(session, last.step - 1)].step

    def change_beside(self, session: Session, step: int, direction: int) -> int | None:
        """The nearest change of health, or alert, before or after a step."""
        while not self.update(session):
            pass
        return _nearest([*self._steps[1:], *(a.step for a in session.alerts)], step, direction)

    def draw(self, canvas: Canvas, view: View, step: int) -> None:
        """`step` is how far training has come, which may be past the last snapshot."""
        session, width = view.session, canvas.width
        if width < 2:
            return
        reached = max(step, view.end)
        end = max(session.total_steps or 0, reached, 1)
        axis = Axis(0.5, end, log=True) if view.log_time else Axis(0, end)
        signs: dict[int, Health | None] = {}
        for at, health in self._marks(session):
            # The worst in its column, so that a short fault is not lost.
            column = axis.cell(at, width)
            signs[column] = max(health, signs.get(column), key=RISING.index)

        def latest(column: int) -> int:
            return end if column + 1 >= width else math.ceil(axis.value((column + 1) / width)) - 1

        canvas.put(0, 0, "─" * width, "faint")
        reached = reached if session.total_steps else end
        for column in range(axis.cell(reached, width) + 1):
            health = signs.get(column, self._health(latest(column)))
            char = "━" if canvas.shaded else _STROKES.get(health or "", "━")
            char = HEALTH_SIGNS[health] if column in signs else char
            canvas.paste(column, 0, char, [HEALTH_INKS[health]])
        # The cursor would hide the latest change, so it takes its colour.
        column = axis.cell(reached if view.cursor is None else view.cursor, width)
        canvas.put(
            column, 0, "●", f"bold {HEALTH_INKS[signs[column]]}" if column in signs else "bold"
        )
        canvas.link(lambda column, _: f"seek({latest(column) if column else 0})")

    def _health(self, step: int) -> Health | None:
        if not self._steps or (self._next is not None and step >= self._next):
            return None
        return self._healths[max(bisect_right(self._steps, step) - 1, 0)]

    def _marks(self, session: Session) -> Iterator[tuple[int, Health | None]]:
        yield from zip(self._steps[1:], self._healths[1:], strict=True)
        for alert in session.alerts:
            if alert.step > session.snapshots[0].step:
                yield alert.step, alert_health(alert)


def moment_beside(session: Session, step: int, direction: int, stride: int = 1) -> int | None:
    """The nearest step before or after at which there was news, of every `stride`th snapshot."""
    snapshots = session.snapshots
    here = index_by(session, step if direction > 0 else step - 1)
    there = min(here + stride, len(snapshots) - 1) if direction > 0 else here
    said = (alert.step for alert in session.alerts)
    return _nearest([snapshots[there].step, *said, session.verdict.step or 0], step, direction)


def _nearest(steps: list[int], step: int, direction: int) -> int | None:
    beyond = (each for each in steps if (each - step) * direction > 0)
    return min(beyond, key=lambda each: abs(each - step), default=None)
