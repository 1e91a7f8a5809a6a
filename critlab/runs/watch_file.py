"""The file of a watched run: a new one, or one that an earlier start of the job left."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from critlab.errors import InputError
from critlab.formatting import listed
from critlab.session.claim import Exists, claim, locking
from critlab.session.files import stored_session
from critlab.session.live import LiveFile
from critlab.session.records import Origin, Session
from critlab.session.storage import StrPath, is_session, session_path

_MOST_OPTIONS, _LONGEST_VALUE = 1000, 200


def open_file(
    out: StrPath | None, config: dict[str, Any], origin: Origin, overwrite: bool, resume: bool
) -> tuple[LiveFile, Session | None]:
    """The lock, and the session to continue if there is one."""
    if out is not None and resume and is_session(path := session_path(out)):
        with locking(path) as live:
            earlier = stored_session(path)
            if earlier and earlier.origin != origin:
                raise InputError(
                    f"{path} was not recorded from a {origin} model, so it cannot be continued"
                    " here: choose another `out`."
                )
            live.reset(Session(origin=origin, config=config))
        return live, earlier if earlier and earlier.snapshots else None
    try:
        return claim(out, config, origin=origin, name="watch", overwrite=overwrite), None
    except Exists:
        raise InputError(
            f"{out} exists: pass resume=True to continue it, overwrite=True to replace it, or"
            " another `out`."
        ) from None


def free_name(taken: Path, tag: str = "") -> Path:
    names = (taken.with_stem(f"{taken.stem}{tag}-{number}") for number in itertools.count(2))
    return next(name for name in names if not is_session(name))


def require_same_model(path: Path | None, earlier: Session, now: Session) -> None:
    ours, theirs = ([layer.name for layer in each.layers] for each in (now, earlier))
    sizes = {each.config.get("parameters") for each in (now, earlier)} - {None}
    if ours != theirs or len(sizes) > 1:
        differs = f"the layers {listed(theirs)}" if ours != theirs else "another size"
        raise InputError(
            f"{path} is of a model with {differs}, so this one cannot continue it: choose another"
            " `out`, or pass overwrite=True in place of resume=True."
        )


def flat_config(config: Any) -> dict[str, Any]:
    """A mapping, a dataclass or argparse's result, as JSON's scalars under dotted names."""
    if (fields := {} if config is None else _fields(config)) is None:
        raise InputError(f"`config` must be a dict of options, not {type(config).__name__}.")
    flat = dict(itertools.islice(leaves(fields), _MOST_OPTIONS + 1))
    if len(flat) > _MOST_OPTIONS:
        raise InputError(f"`config` has over {_MOST_OPTIONS:,} values: pass only the options.")
    return flat


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return vars(value) if type(value).__name__.endswith("Namespace") else None


def leaves(fields: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if (inner := _fields(value)) is not None and len(prefix) < _LONGEST_VALUE:
            yield from leaves(inner, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", _plain(value)


def _plain(value: Any) -> Any:
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    is_number = type(value) in (int, float) and math.isfinite(value) and abs(value) < 2**63
    if is_number or value is None or type(value) is bool:
        return value
    return str(getattr(value, "__name__", value))[:_LONGEST_VALUE]
