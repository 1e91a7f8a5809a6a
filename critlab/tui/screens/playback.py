"""Moving through a session's time: by keys, or by playing it."""

import math

from textual.timer import Timer

from critlab.tui.screens.paged import PagedScreen
from critlab.tui.timeline import Timeline, moment_beside
from critlab.tui.view import View

_FRAME_SECONDS = 0.2
_MOST_FRAMES = 100  # in one playing of a session, however long
_FRAMES_OF_TRACES = 50  # at least, however few the snapshots


class PlaybackScreen(PagedScreen[View]):
    def __init__(self, view: View) -> None:
        super().__init__(view)
        self.timeline = Timeline()
        self.timeline.update(view.session)
        self._player: Timer | None = None

    @property
    def playing(self) -> bool:
        return self._player is not None

    @property
    def steps_finely(self) -> bool:
        """Whether the arrows also stop between snapshots and alerts."""
        return False

    def action_seek(self, step: int) -> None:
        self._halt()
        self._go(step)

    def action_step(self, direction: int) -> None:
        self.action_seek(self._beside(direction, _MOST_FRAMES if self.steps_finely else 1))

    def action_leap(self, direction: int) -> None:
        view = self.view
        if view.session.traces:
            return self.action_seek(view.step + direction * math.ceil((view.end - view.start) / 10))
        index = view.index + direction * math.ceil(view.last / 10)
        return self.action_seek(view.session.snapshots[max(0, min(index, view.last))].step)

    def action_health_change(self, direction: int) -> None:
        step = self.timeline.change_beside(self.view.session, self.view.step, direction)
        if step is not None:
            self.action_seek(step)

    def action_last(self) -> None:
        self.action_seek(self.view.end)

    action_follow = action_last

    def action_play(self) -> None:
        self._player = self.set_interval(_FRAME_SECONDS, self._advance)
        self._go(self.view.cursor or 0)

    def action_halt(self) -> None:
        self._halt()
        self.redraw()

    def _advance(self) -> None:
        if self.is_active and self._player:
            view = self.view
            parts = _FRAMES_OF_TRACES if view.session.traces else 1
            step = self._beside(1, parts, math.ceil(view.last / _MOST_FRAMES))
            if step >= view.end:
                self._halt()
            self._go(step)

    def _beside(self, direction: int, parts: int, stride: int = 1) -> int:
        """The next snapshot or alert, if that is no further than one of the run's `parts`."""
        view = self.view
        furthest = view.step + direction * math.ceil((view.end - view.start) / parts)
        moment = moment_beside(view.session, view.step, direction, stride)
        return furthest if moment is None else min(moment, furthest, key=lambda s: s * direction)

    def _halt(self) -> None:
        if self._player:
            self._player.stop()
        self._player = None

    def _go(self, step: int) -> None:
        step = max(step, self.view.start)
        self.view.cursor = None if step >= self.view.end else step
        self.redraw()
