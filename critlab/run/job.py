"""A run that has its session to itself and is ready to start. Nothing here is slow to import."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from critlab.config import Config, make_config
from critlab.config.file import session_options, toml_options
from critlab.errors import InputError
from critlab.run.catalogue import examples, find_session
from critlab.run.feed import Feed
from critlab.session.claim import claim
from critlab.session.live import LIVE_STATES, LiveFile
from critlab.session.records import Session
from critlab.session.storage import CHECKPOINT, StrPath, beside


@dataclass(frozen=True)
class Job:
    config: Config
    live: LiveFile
    resumed: bool


def file_options(file: StrPath) -> dict[str, Any]:
    """The options in a TOML file, or those of a session given by its file or name."""
    path = Path(os.path.expanduser(file))  # noqa: PTH111 (Path's own raises)
    suffix = path.suffix.lower()
    if suffix == ".toml" or (suffix != ".json" and os.path.exists(path)):  # noqa: PTH110
        return toml_options(path)
    path = find_session(os.fspath(file))
    return session_options(Feed(path, skim=True).session, path)


def fresh_job(config: Config, *, overwrite: bool = False) -> Job:
    live = claim(config.out, config.to_dict(), name=config.preset, overwrite=overwrite)
    return Job(config, live, resumed=False)


def resumed_job(path: Path, *, epochs: int | None = None, device: str | None = None) -> Job:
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
    if feed.state not in LIVE_STATES and not feed.error:
        _check_resumable(session, path, config)
    return Job(config, claim(path, config.to_dict(), overwrite=True), resumed=True)


def _check_resumable(session: Session, path: Path, config: Config) -> None:
    again = f"critlab --config {shlex.quote(str(path))}"
    if session.status == "diverged":
        raise InputError(f"{path} diverged and would again. Start over: {again} --lr SMALLER")
    reached = session.snapshots[-1] if session.snapshots else None
    if reached and reached.step and not beside(path, CHECKPOINT).exists():
        raise InputError(
            f"{path} has no checkpoint. Put {path.name}{CHECKPOINT} beside it, "
            f"or run it again from the start: {again}"
        )
    if reached and config.epochs < reached.epoch:
        raise InputError(f"{path} is at epoch {reached.epoch:g} already: give a larger --epochs.")
