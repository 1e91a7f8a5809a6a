"""The file that a run continues from: plain arrays, and a JSON record of whose they are."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from critlab.errors import InputError
from critlab.session.storage import CHECKPOINT, beside, replacing

FORMAT = 1
_RECORD = "checkpoint"
_DAMAGE = (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    options: dict[str, Any] = {}  # all that decide the weights at a given step
    loss_sum: float = 0.0  # over the steps since the last snapshot
    loss_count: int = 0


@dataclass(frozen=True)
class Checkpoint:
    state: dict[str, NDArray[Any]]
    record: Record

    @property
    def step(self) -> int:
        return int(self.state["step"].item())


def write_checkpoint(session: Path, checkpoint: Checkpoint) -> None:
    record = np.array(msgspec.json.encode(checkpoint.record).decode())
    with replacing(beside(session, CHECKPOINT)) as file:
        np.savez(file, **checkpoint.state, **{_RECORD: record})  # type: ignore[arg-type]


def read_checkpoint(session: Path) -> Checkpoint:
    path = beside(session, CHECKPOINT)
    if not path.is_file():
        raise InputError(f"{session} has no checkpoint: put {path.name} beside it.")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            state = {name: archive[name] for name in archive.files}
        record = msgspec.json.decode(str(state.pop(_RECORD)), type=Record)
        if record.format <= FORMAT and state["step"].size != 1:
            raise ValueError("it has no step")
    except (*_DAMAGE, OSError, msgspec.DecodeError) as damage:
        raise InputError(
            f"{path} is damaged or is not a critlab checkpoint ({damage}). "
            "Copy it again from where the run was made."
        ) from None
    if record.format > FORMAT:
        raise InputError(
            f"{path} is in checkpoint format {record.format}, newer than the format {FORMAT} "
            "that this critlab reads. Upgrade critlab to use it."
        )
    return Checkpoint(state, record)
