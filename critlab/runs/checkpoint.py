"""The file that a run continues from: plain arrays, and a JSON record of whose they are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from critlab.config import OPTIONS, Config, input_files
from critlab.data.npz import read_arrays
from critlab.errors import InputError
from critlab.session.records import Input
from critlab.session.storage import CHECKPOINT, beside, replacing

FORMAT = 1
MODEL = "model."  # before each key of the state_dict of a model from --model
_RECORD = "checkpoint"


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    options: dict[str, Any] = {}  # all that decide the weights at a given step
    inputs: dict[str, str] = {}  # the checksums of users' files, whose paths are not options here
    epochs: int | None = None  # that the run was heading for
    data_checksum: int | None = None  # of the values in a user's data, however they are saved
    loss_sum: float = 0.0  # over the steps since the last snapshot
    loss_count: int = 0
    recent_losses: list[tuple[int, float]] = []  # (step, loss)

    def is_of(self, options: dict[str, Any], inputs: dict[str, Input]) -> bool:
        """Whether it belongs to a run with these. Format 1 has paths, and no checksums."""
        paths = input_files(self.options)
        ours = {name: value for name, value in self.options.items() if name not in paths}
        checksums = {name: stored.checksum for name, stored in inputs.items()}
        if options.get("arch") == "auto":
            ours.pop("arch", None)
        return ours.items() <= options.items() and self.inputs.items() <= checksums.items()


def deciding_options(config: Config) -> dict[str, Any]:
    options = config.to_dict()
    left_out = {"epochs", *input_files(options)}
    return {
        name: value
        for name, value in options.items()
        if name not in left_out and OPTIONS[name].group not in ("Probing", "Place")
    }


def from_another_run(session: Path) -> InputError:
    return InputError(f"{session}{CHECKPOINT} is from another run: put the right one there.")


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
        raise InputError(
            f"{session} has no checkpoint: put {path.name} beside it. A session that is renamed "
            "needs it renamed too."
        )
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
