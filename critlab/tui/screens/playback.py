"""Moving through a session's time: by keys, or by playing it."""

import math

from textual.timer import Timer

from critlab.tui.screens.paged import PagedScreen
from critlab.tui.timeline import Timeline
from critlab.tui.view import View

_FRAME_SECONDS = 0.2
_MOST_FRAMES = 100  # in one playing of a session, however long


class PlaybackScreen(PagedScreen[View]):
    def __init__(self, view: View) -> None:
        super().__init__(view)
        self.timeline = Timeline()
        self.timeline.update(view.session)
        self._player: Timer | None = None

    @property
    def playing(self) -> bool:
        return self._player is not None

    def action_seek(self, index: int) -> None:
        self._halt()
        self._go(index)

    def action_step(self, count: int) -> None:
        self.action_seek(self.view.index + count)

    def action_leap(self, direction: int) -> None:
        self.action_step(direction * math.ceil(self.view.last / 10))

    def action_health_change(self, direction: int) -> None:
        index = self.timeline.change_beside(self.view.session, self.view.index, direction)
        if index is not None:
            self.action_seek(index)

    def action_last(self) -> None:
        self.action_seek(self.view.last)

    action_follow = action_last

    def action_play(self) -> None:
        self._player = self.set_interval(_FRAME_SECONDS, self._advance)
        self._go(self.view.index if self.view.index < self.view.last else 0)

    def action_halt(self) -> None:
        self._halt()
        self.redraw()

    def _advance(self) -> None:
        if self.is_active and self._player:
            index = self.view.index + math.ceil(self.view.last / _MOST_FRAMES)
            if index >= self.view.last:
                self._halt()
            self._go(index)

    def _halt(self) -> None:
        if self._player:
            self._player.stop()
        self._player = None

    def _go(self, index: int) -> None:
        self.view.cursor = None if index >= self.view.last else max(index, 0)
        self.redraw()
