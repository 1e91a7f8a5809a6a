"""How a run has gone, from its first snapshot to the one in view."""

from dataclasses import dataclass

from critlab.diagnose.progress import LEARNED as LEARNED_SHARE
from critlab.diagnose.verdict import judge, last_usable
from critlab.session.derived import share_learned
from critlab.session.records import Session, Snapshot, Verdict


@dataclass(frozen=True)
class Course:
    session: Session
    first: Snapshot
    now: Snapshot
    start: Verdict
    verdict: Verdict

    @classmethod
    def up_to(cls, session: Session, snapshot: Snapshot) -> "Course":
        first = session.snapshots[0] if session.snapshots else snapshot
        return cls(session, first, snapshot, judge(session, first), judge(session, snapshot))

    @property
    def trained(self) -> bool:
        return self.now.step > self.first.step

    @property
    def diverged(self) -> bool:
        """Training diverged, and no later snapshot than this one measured anything."""
        last = last_usable(self.session) or self.now
        return self.session.status == "diverged" and self.now.step >= last.step

    @property
    def progress(self) -> float | None:
        """The share of the way from guessing to no errors, or from the first loss to none."""
        if (share := share_learned(self.session, self.now)) is not None:
            return share
        losses = (s.train_loss for s in self.session.snapshots if s.train_loss is not None)
        first_loss = next(losses, None)
        if self.now.train_loss is None or first_loss is None or first_loss <= 0:
            return None
        return 1 - self.now.train_loss / first_loss

    @property
    def learned(self) -> bool:
        return self.trained and not self.diverged and (self.progress or 0) >= LEARNED_SHARE

    @property
    def stalled(self) -> bool:
        """Trained on labels that can be learnt, and still about as good as guessing."""
        progress = self.progress
        learnable = self.session.config.get("data") != "noise"
        return self.trained and learnable and progress is not None and progress < 0.05

    @property
    def sharpened(self) -> bool:
        """The gain has risen past the threshold because the network learned, not by a fault."""
        started_sound = self.start.phase in ("critical", "ordered")
        return self.verdict.phase == "chaotic" and started_sound and self.learned
