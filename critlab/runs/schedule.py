"""The steps at which a run is measured.

They depend on neither the clock nor (the last step aside) the length of the run, so a resumed or
extended run is measured where an unbroken one is.
"""

from dataclasses import dataclass
from typing import Self

from critlab.config import Config

_SHORT_EPOCH_STEPS = 100
_MAP_EPOCHS = (1, 4, 16)
LONGEST_GAP = 200  # steps between readings
_FIRST_LIGHT = (2, 6, 13, 22)
_FIRST_SPARSE, _SPARSEST = 256, 4096  # steps
_USUAL_BATCH = 64


def light_gap(steps_taken: int, longest: int = LONGEST_GAP) -> int:
    """From any reading to the next light one: short at first, when most runs that fail do."""
    first = next((step for step in _FIRST_LIGHT if step > steps_taken), None)
    return first - steps_taken if first else min(steps_taken // 3, longest)


@dataclass(frozen=True)
class Schedule:
    total_steps: int
    steps_per_epoch: int
    every: int | None
    batch_size: int = _USUAL_BATCH
    sparse: bool = False  # for a user's model, whose snapshots cost more

    @classmethod
    def of(cls, config: Config, total_steps: int, steps_per_epoch: int) -> Self:
        is_own = bool(config.model)
        batch_size = _USUAL_BATCH if is_own else config.batch_size
        return cls(total_steps, steps_per_epoch, config.probe_every, batch_size, is_own)

    def after(self, step: int) -> int:
        """The first measured step past `step`, which is short of the last."""
        if self.every:
            due = (step // self.every + 1) * self.every
        elif step < self.steps_per_epoch:
            power_of_four = 4 ** ((step.bit_length() + 1) // 2)
            due = step + 1 if step < 2 else power_of_four
            due = min(max(due, _FIRST_SPARSE) if self.sparse else due, self.steps_per_epoch)
        else:
            stride = self.steps_per_epoch * self._epochs_apart(step // self.steps_per_epoch)
            due = (step // stride + 1) * stride
        return min(due, self.total_steps)

    def is_due(self, step: int) -> bool:
        return step == 0 or self.after(step - 1) == step

    def light_after(self, step: int) -> int:
        """The first step past `step` with a reading of either kind.

        Small batches take more steps to pay for a light one. Frequent snapshots need none between.
        """
        longest = LONGEST_GAP * max(1, _USUAL_BATCH // self.batch_size)
        due = 0
        while due <= step:
            gap = light_gap(due, longest)
            due += gap * ((step - due) // gap + 1 if gap == longest else 1)
        snapshot = self.after(step)
        is_frequent = (self.every or (gap + 1 if self.sparse else self.steps_per_epoch)) <= gap
        return snapshot if is_frequent else min(snapshot, due)

    def light_is_due(self, step: int) -> bool:
        return self.light_after(step - 1) == step

    def has_maps(self, step: int) -> bool:
        """Maps are large: the first and last snapshot have them, and up to three between."""
        marks = (epoch * self.steps_per_epoch for epoch in _MAP_EPOCHS if not self.sparse)
        return step in (0, self.total_steps) or any(self.after(m - 1) == step for m in marks if m)

    def _epochs_apart(self, epoch: int) -> int:
        """1 for the first epochs, then doubling whenever the run has doubled in length."""
        if self.sparse:  # at epochs 1, 2, 4 and so on, until that is too far apart to follow
            near = 1 << max(0, (_SPARSEST // self.steps_per_epoch).bit_length() - 1)
            doubling = 1 << (epoch.bit_length() - 1)
            return max(min(doubling, near), doubling // 32)
        dense_epochs = 64 if self.steps_per_epoch < _SHORT_EPOCH_STEPS else 1024
        return 1 << (epoch // dense_epochs).bit_length()
