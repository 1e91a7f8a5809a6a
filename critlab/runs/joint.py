"""Watching in which every rank of a PyTorch job takes part. The first decides and records."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from critlab.errors import CritlabError, InputError, describe_failure
from critlab.models import framework_of
from critlab.models.interface import Choices
from critlab.models.model import OwnModel
from critlab.runs.watch import Watcher
from critlab.session.records import Finding
from critlab.session.traces import GRADIENT_NORM

if TYPE_CHECKING:
    from critlab.models.torch.sharded import ShardedModel

_JOIN_A_PASS = "pass"


class _News(NamedTuple):
    findings: tuple[Finding, ...] = ()
    fault: Finding | None = None  # to act on
    stopped: bool = False


def watcher_for(
    model: Any, inputs: Any, choices: Choices, *, on_every_rank: bool = False, **options: Any
) -> Watcher:
    """If it is known to be made `on_every_rank`, all of them act on a fault at the same step."""
    if framework_of(model) == "torch":
        from critlab.models.torch.peers import has_peers
        from critlab.models.torch.state import is_sharded

        if is_sharded(model):
            from critlab.models.torch.sharded import ShardedModel

            return ShardedWatcher(ShardedModel(model, inputs, choices), **options)
        if on_every_rank and has_peers() and options.get("on_fault", "warn") != "warn":
            return JointWatcher(OwnModel(model, inputs, choices), **options)
    return Watcher(OwnModel(model, inputs, choices), **options)


class JointWatcher(Watcher):
    """Every rank must make the same calls. Each ends with the first rank's word on how it went."""

    def __init__(self, model: OwnModel, *, starts: bool = True, **options: Any) -> None:
        from critlab.models.torch.peers import Peers

        self._peers = Peers()
        self._news = _News()
        with self._together():
            super().__init__(model, starts=False, **options)
        if starts:
            self.start()

    def start(self, step: int | None = None) -> None:
        with self._together():
            super().start(step)
        self.steps = self._peers.share(self.steps)

    def step(self, loss: Any = None, **options: Any) -> list[Finding]:
        """Every rank gets the new findings, so that all may leave the loop together."""
        with self._together():
            new = super().step(loss, **options)
            self._news = self._news._replace(findings=tuple(new), stopped=self.stopped)
        (findings, fault, self.stopped), self._news = self._news, _News()
        if fault:
            super()._answer(fault)
        return list(findings)

    def _answer(self, fault: Finding) -> None:
        """Not before the others know of it: saving a checkpoint, say, takes them all."""
        self._news = _News(fault=fault)

    @contextlib.contextmanager
    def _together(self) -> Iterator[None]:
        failure = None
        try:
            yield
        except Exception as error:
            kind = InputError if isinstance(error, InputError) else CritlabError
            failure = kind(describe_failure(error))
            raise
        finally:
            outcome = self._peers.share(failure or (self._news if any(self._news) else None))
            while outcome == _JOIN_A_PASS:
                self._join_a_pass()
                outcome = self._peers.share()
        if isinstance(outcome, Exception):
            raise outcome
        self._news = outcome or _News()

    def _join_a_pass(self) -> None:
        """Only a sharded model is asked to."""


class ShardedWatcher(JointWatcher):
    def __init__(self, model: "ShardedModel", **options: Any) -> None:
        from critlab.models.torch.sharded import ShardedNorm

        self._adapter, self._is_open = model.adapter, True
        self._adapter.summon, self._norm = self._summon, ShardedNorm(model.original)
        try:
            super().__init__(model, **options)
        except BaseException:
            self._leave()
            raise

    def before_update(self, optimizer: Any, scale: Any = None) -> None:
        super().before_update(optimizer, scale)
        self._norm.before_update(optimizer, scale)

    def step(self, loss: Any = None, **options: Any) -> list[Finding]:
        if not self._is_open:
            return []
        norm = self._norm.take(self._adapter.device)
        return super().step(loss, **{GRADIENT_NORM: norm} | options)

    def take_snapshot(self) -> None:
        if self._is_open:
            with self._together():
                super().take_snapshot()

    def close(self, why_stopped: str = "") -> None:
        from torch import distributed

        if not distributed.is_initialized():
            self._leave()
        super().close(why_stopped)
        self._leave()

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        if error is not None:
            self._leave()
        super().__exit__(kind, error, traceback)

    def _close_at_exit(self) -> None:
        self._leave()  # only the first rank gets here
        super()._close_at_exit()

    def _leave(self) -> None:
        """From now on no other rank is counted on."""
        self._is_open = False
        self._norm.close()

    def _summon(self) -> None:
        if self._peers.leads:
            self._peers.share(_JOIN_A_PASS)

    def _join_a_pass(self) -> None:
        self._adapter.follow()
