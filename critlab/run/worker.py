"""Carries out a job: in this process for a batch run, or as the process behind the live screen."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path

from critlab.config import make_config
from critlab.errors import CritlabError
from critlab.run.interrupts import Interrupted, Interrupts
from critlab.run.job import Job
from critlab.run.recorder import LiveRecorder
from critlab.session.files import stored_session
from critlab.session.live import STOP, LiveFile, Progress, read_live
from critlab.session.records import Session


def run_job(
    job: Job,
    interrupts: Interrupts,
    listener: Callable[[Progress], None] | None = None,
    launcher: int | None = None,
) -> Session:
    """The session as it ended. If it never begins, the reason is left for any `launcher`."""
    recorder = LiveRecorder(job.live, listener)
    with interrupts.listening(lambda: job.live.request() == STOP), recorder:
        try:
            return _train(job, recorder, interrupts)
        except Exception as error:
            if launcher:
                recorder.refuse(error, launcher)
            raise


def _train(job: Job, recorder: LiveRecorder, interrupts: Interrupts) -> Session:
    try:
        recorder.announce("Starting")
        with interrupts.abrupt():
            from critlab.run.training import train
        earlier = stored_session(job.live.path) if job.resumed else None
        return train(job.config, recorder, interrupts, earlier)
    except Interrupted:
        error = CritlabError("Stopped before training began: nothing was written.")
        error.exit_status = interrupts.exit_status
        raise error from None


def _main(path: str, descriptor: str, launcher: str, mode: str) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    live = LiveFile(Path(path), int(descriptor))
    status = read_live(live.path)
    assert status is not None
    job = Job(make_config(status.config), live, resumed=mode == "resume")
    run_job(job, Interrupts(), launcher=int(launcher))


if __name__ == "__main__":
    _main(*sys.argv[1:])
