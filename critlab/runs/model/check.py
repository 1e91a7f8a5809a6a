"""The check of a model from --model, with the data and the training options of its run."""

import dataclasses
from collections.abc import Callable

import torch
from msgspec.structs import replace

from critlab.config import Config, command_line
from critlab.config.rates import rate_at
from critlab.core.nn.trainer import steps_per_epoch
from critlab.diagnose.remedies import AFRESH, TUNE
from critlab.formatting import printable
from critlab.runs.check.driver import Listener
from critlab.runs.check.user_model import Training, check_model
from critlab.runs.model.experiment import as_run
from critlab.runs.model.setup import Setup
from critlab.runs.rates import refuse_unfinished_warm_up
from critlab.session.records import Finding, Session


def check_named_model(
    config: Config, steps: int | None, announce: Callable[[str], None], listener: Listener
) -> Session:
    setup = Setup(config, announce)
    per_epoch = steps_per_epoch(len(setup.y_train), config.batch_size)
    total, optimizer, scheduler = config.epochs * per_epoch, setup.optimizer(), None
    refuse_unfinished_warm_up(config, total)
    if config.varies_rate:
        unit = dataclasses.replace(config, lr=1.0)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda k: rate_at(unit, k, total))
    training = Training(
        loss=setup.loss,
        optimizer=optimizer,
        scheduler=scheduler,
        batch_size=config.batch_size,
        total_steps=total,
    )
    data, options = (setup.x_train, setup.y_train), {"seed": config.seed}
    with setup.builder.blamed("The check failed"):
        if config.init != "gaussian":
            setup.start(announce)
        session = check_model(setup.model, data, training, steps, options, listener)
    findings = [_as_a_command(each, config, session) for each in session.verdict.findings]
    session.verdict = replace(session.verdict, findings=findings)
    return as_run(session, setup, total, per_epoch)


def _as_a_command(finding: Finding, config: Config, session: Session) -> Finding:
    """A call of `tune` becomes a run with that start, at the rate that was found for it."""
    assert session.check
    if not (init := {TUNE: "critical", AFRESH: "isometric"}.get(finding.command or "")):
        return finding
    tried = (each for each in session.check.remedies if each.code == finding.code and each.helped)
    lr = next((each.suggested_lr for each in tried), None) or config.lr
    changed = dataclasses.replace(config, init=init, lr=lr)
    return replace(finding, command=printable(command_line(changed)))
