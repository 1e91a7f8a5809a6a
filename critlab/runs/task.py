"""A run as it is handed to a worker, and claiming its session. Nothing here is slow to import."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import msgspec

from critlab.config import OPTIONS, Config, keywords, make_config, without_idle
from critlab.config.file import parse_file_options, toml_options
from critlab.config.model_name import MAIN
from critlab.errors import InputError, describe_failure, exit_status_of
from critlab.formatting import printable
from critlab.runs.catalogue import examples, find_session
from critlab.runs.feed import Feed
from critlab.runs.inputs import describe_inputs, has_changed
from critlab.session.claim import claim
from critlab.session.live import LiveFile
from critlab.session.records import Input, Session
from critlab.session.storage import CHECKPOINT, StrPath, beside


class Task(msgspec.Struct, frozen=True):
    options: dict[str, Any]
    path: str  # of the session
    inputs: dict[str, Input] = {}  # to be checked against their checksums, or to get them
    given: frozenset[str] = frozenset()  # see `Config.given`
    resumed: bool = False
    launcher: int = 0  # the process that waits to hear of a refusal

    def on(self, device: str) -> Self:
        return msgspec.structs.replace(self, options=self.options | {"device": device})


class Result(msgspec.Struct, frozen=True):
    """A run that began tells how it went in its session. This is for one that could not."""

    problem: str = ""
    exit_status: int = 0
    needs_memory: int = 0  # bytes, if it must wait for a larger share of a sweep's
    is_last: bool = False  # its worker ends with it

    @classmethod
    def of(cls, error: Exception) -> Self:
        return cls(describe_failure(error), exit_status_of(error))


def file_options(file: StrPath, say: Callable[[str], None] | None = None) -> dict[str, Any]:
    """The options in a TOML file, or those of a session given by its file or name."""
    path = Path(os.path.expanduser(file))  # noqa: PTH111 (Path's own raises)
    suffix = path.suffix.lower()
    if suffix == ".toml" or (suffix != ".json" and os.path.exists(path)):  # noqa: PTH110
        return toml_options(path)
    path = find_session(os.fspath(file), say)
    session = Feed(path, skim=True).session
    options = session_options(session, path)
    for name, stored in session.inputs.items():
        found = options.get(name)
        if say and stored.checksum and found and has_changed(found, stored):
            say(f"{found} has changed since {path.name} ran on it, so this is another run.")
    return without_idle(options)


def code_to_run(config: Config) -> str | None:
    """What to say before code is run that a file named, and not the user."""
    if not config.model:
        return None
    given = ", ".join(f"{key}={value!r}" for key, value in keywords.parse(config.set).items())
    return printable(f"This runs the code in {config.model}: {config.builder}({given})")


def session_options(session: Session, source: Path) -> dict[str, Any]:
    """What made a session, without where it ran and where it was written."""
    if not session.is_run:
        raise InputError(f"{source} was not trained by critlab, so critlab cannot run it again.")
    place = {name for name, option in OPTIONS.items() if option.group == "Place"}
    return parse_file_options({k: v for k, v in session.config.items() if k not in place}, source)


def fresh_task(config: Config, *, overwrite: bool = False) -> tuple[Task, LiveFile]:
    options = config.to_dict()
    name = config.builder if config.model else config.preset
    if name == Config.builder:
        name = str(config.model).removesuffix(".py").replace("/", ".").rpartition(".")[2]
        name = "model" if name == MAIN else name
    live = claim(config.out, options, origin=config.origin, name=name, overwrite=overwrite)
    inputs = describe_inputs(options, live.path.parent)
    return Task(options, str(live.path), inputs, config.given), live


def resumed_task(
    path: Path, *, epochs: int | None = None, device: str | None = None
) -> tuple[Task, LiveFile]:
    """Continue the session at `path`, by default on the device that it asked for."""
    if path in examples():
        raise InputError(
            f"{path.stem} is an example, which stays as it is. "
            f"To run it yourself: critlab --config {path.stem}"
        )
    feed = Feed(path, skim=True)
    session = feed.session
    place = {"device": device or session.config.get("device", Config.device)}
    longer = {} if epochs is None else {"epochs": epochs}
    config = make_config(session_options(session, path), place | longer)
    if not feed.alive and not feed.error:
        _check_resumable(session, path, config)
    inputs = describe_inputs(config.to_dict(), path.parent) | session.inputs
    if beside(path, CHECKPOINT).exists():
        # It replaces the first weights, and vouches for the data's values however they are saved.
        needed = ["model", "data"] if _lacks_checksum(inputs.get("data")) else ["model"]
        inputs = {name: inputs[name] for name in needed if name in inputs}
    task = Task(config.to_dict(), str(path), inputs, resumed=True)
    return task, claim(path, task.options, origin=config.origin, continues=True)


def _lacks_checksum(stored: Input | None) -> bool:
    return stored is not None and not stored.checksum


def _check_resumable(session: Session, path: Path, config: Config) -> None:
    again = f"critlab --config {shlex.quote(str(path))}"
    if session.status == "diverged":
        raise InputError(f"{path} diverged and would again. Start over: {again} --lr SMALLER")
    reached = session.snapshots[-1] if session.snapshots else None
    if reached and reached.step and not beside(path, CHECKPOINT).exists():
        raise InputError(
            f"{path} has no checkpoint. Put {path.name}{CHECKPOINT} beside it (a session that is "
            f"renamed needs it renamed too), or run it again from the start: {again}"
        )
    if reached and config.epochs < reached.epoch:
        raise InputError(f"{path} is at epoch {reached.epoch:g} already: give a larger --epochs.")
