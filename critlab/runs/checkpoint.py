"""The file that a run continues from: plain arrays, and a JSON record of whose they are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from critlab.data.npz import read_arrays
from critlab.errors import InputError
from critlab.session.storage import CHECKPOINT, beside, replacing

FORMAT = 1
_RECORD = "checkpoint"


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    options: dict[str, Any] = {}  # all that decide the weights at a given step
    data_checksum: int | None = None  # where the data is a user's own
    loss_sum: float = 0.0  # over the steps since the last snapshot
    loss_count: int = 0
    recent_losses: list[tuple[int, float]] = []  # (step, loss)


@dataclass(frozen=True)
class Checkpoint:
    state: dict[str, NDArray[Any]]
    record: Record

    @property
    def step(self) -> int:
        return int(self.state["step"])


def write_checkpoint(session: Path, checkpoint: Checkpoint) -> None:
    record = np.array(msgspec.json.encode(checkpoint.record).decode())
    with replacing(beside(session, CHECKPOINT)) as file:
        np.savez(file, **checkpoint.state, **{_RECORD: record})  # type: ignore[arg-type]


def read_checkpoint(session: Path) -> Checkpoint:
    path = beside(session, CHECKPOINT)
    if not path.is_file():
        raise InputError(f"{session} has no checkpoint: put {path.name} beside it.")
    state = read_arrays(path)
    try:
        record = msgspec.json.decode(str(state.pop(_RECORD)), type=Record)
    except (KeyError, msgspec.DecodeError):
        raise _not_a_checkpoint(path) from None
    if record.format > FORMAT:
        raise InputError(
            f"{path} is in checkpoint format {record.format}, newer than the format {FORMAT} "
            "that this critlab reads. Upgrade critlab to use it."
        )
    step = state.get("step")
    if step is None or step.shape or step.dtype.kind not in "iu" or step < 0:
        raise _not_a_checkpoint(path)
    return Checkpoint(state, record)


def _not_a_checkpoint(path: Path) -> InputError:
    return InputError(f"{path} is not a critlab checkpoint. Copy it again from where the run was.")
