"""Carries out tasks: in this process, or as a worker process that reads them from its stdin.

A sweep's worker stays warm and answers each task with a line of JSON. A worker behind the live
screen inherits the lock of its one task. Either way, a crash takes nothing else with it.
"""

import dataclasses
import gc
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from critlab.config import make_config
from critlab.core.devices.gpu.driver import gpu_has_failed
from critlab.data.memory import OverShare
from critlab.errors import CritlabError, InputError
from critlab.runs.control import take_over
from critlab.runs.inputs import checked_inputs
from critlab.runs.interrupts import Interrupted, Interrupts
from critlab.runs.recorder import Recorder
from critlab.runs.task import Result, Task
from critlab.session.claim import claim, left_behind
from critlab.session.files import save, stored_session
from critlab.session.live import LiveFile, Progress
from critlab.session.records import Session
from critlab.session.storage import CHECKPOINT, beside

# At the usual 700, a sweep's worker spends a tenth of its start on collecting no garbage.
_YOUNG_OBJECTS = 20_000


def run_task(
    task: Task,
    live: LiveFile,
    interrupts: Interrupts,
    listener: Callable[[Progress], None] | None = None,
) -> Session:
    """The session as it ended. If it never begins, the reason is left for the task's launcher."""
    recorder = Recorder(live, listener)
    with interrupts.listening(live.stop_requested), recorder:
        try:
            return _record(task, recorder, interrupts)
        except Exception as error:
            if task.launcher:
                recorder.refuse(error, task.launcher)
            raise


def _record(task: Task, recorder: Recorder, interrupts: Interrupts) -> Session:
    try:
        recorder.announce("Starting")
        if re.fullmatch(
            r"0+|-\d+", os.environ.get("NUMBA_NUM_THREADS", "")
        ):  # Numba's import fails
            raise InputError("NUMBA_NUM_THREADS must be 1 or more. Unset it to use every core.")
        with interrupts.interruptible():
            from critlab.runs.training import train

            inputs = checked_inputs(task.inputs, task.options)
        earlier = stored_session(Path(task.path)) if task.resumed else None
        config = dataclasses.replace(make_config(task.options), given=task.given)
        return train(config, recorder, interrupts, earlier, inputs)
    except Interrupted:
        error = CritlabError("Stopped before training began: nothing was written.")
        error.exit_status = interrupts.exit_status
        raise error from None


def _run_for_sweep(task: Task, interrupts: Interrupts) -> None:
    path = Path(task.path)
    if not task.resumed and beside(path, CHECKPOINT).exists():
        _refuse_to_lose_weights(task, path)
    if not task.options["epochs"]:  # a journal and a checkpoint would cost more than the run
        session = _record(task, Recorder(), interrupts)
        if session.status != "stopped":
            # So would waiting for the disk. What a power cut damages, the sweep does again.
            save(session, path, durable=task.resumed)
        return
    live = claim(path, task.options, origin=make_config(task.options).origin, continues=True)
    with Recorder(live, indexed=False) as recorder:
        _record(task, recorder, interrupts)


def _refuse_to_lose_weights(task: Task, path: Path) -> None:
    """A checkpoint with no session may go only if this run will make it again."""
    from critlab.runs.checkpoint import read_checkpoint

    try:
        record = read_checkpoint(path).record
    except InputError:
        return
    extended = record.epochs not in (None, task.options["epochs"])
    if extended or not record.is_of(task.options, task.inputs):
        raise left_behind(path)


def _serve() -> None:
    # Whatever a library prints must not be taken for a result.
    results = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    parent, interrupts = os.getppid(), Interrupts()
    gc.set_threshold(_YOUNG_OBJECTS)
    with interrupts.listening(lambda: os.getppid() != parent), suppress(Interrupted):
        while True:
            with interrupts.interruptible():
                line = sys.stdin.buffer.readline()
            if not line:
                return
            result = Result()
            try:
                _run_for_sweep(msgspec.json.decode(line, type=Task), interrupts)
            except OverShare as over:
                result = Result(needs_memory=over.needed)
            except Exception as error:
                result = Result.of(error)
            if interrupts.pending:
                return
            result = msgspec.structs.replace(result, is_last=gpu_has_failed())
            results.write(msgspec.json.encode(result) + b"\n")
            if result.is_last:
                return


if __name__ == "__main__":
    if sys.argv[1:]:
        run_task(*take_over(Task), Interrupts())
    else:
        _serve()
    os._exit(0)  # all is saved, and unloading the compiler would take longer than a small run
