"""A session's network as it was last saved, with what it needs of its inputs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from critlab.config import NAMED_DATA, Config
from critlab.core.nn.weights import INPUT, OUTPUT, input_arrays
from critlab.data import load_dataset
from critlab.data.read import read_path
from critlab.errors import InputError
from critlab.runs.checkpoint import MODEL, from_another_run, read_checkpoint
from critlab.runs.inputs import changed_input, checked_inputs
from critlab.session.records import Session
from critlab.session.storage import CHECKPOINT, beside

_NAMED_SHAPES = {"fashion": (28, 28, 1), "mnist": (28, 28, 1), "cifar10": (32, 32, 3)}


def trained_arrays(
    session: Session, config: Config, path: Path, say: Callable[[str], None]
) -> dict[str, NDArray[Any]]:
    """The arrays of a weights file."""
    reached = session.snapshots[-1].step
    if reached == 0 and not config.model and not beside(path, CHECKPOINT).exists():
        from critlab.runs.experiment import Experiment

        # An untrained run of a sweep keeps no checkpoint: its seed gives the weights again.
        checked_inputs(session.inputs, session.config)
        experiment = Experiment(replace(config, device="cpu"))
        state = experiment.state() | input_arrays(experiment.data)
    else:
        checkpoint = read_checkpoint(path)
        if not checkpoint.record.is_of(session.config, session.inputs):
            raise from_another_run(path)
        if checkpoint.step != reached:
            say(f"These are the weights at step {checkpoint.step:,}, the last checkpoint's.")
        state = checkpoint.state
        if f"{INPUT}scale" not in state:  # critlab 0.1 kept no scaling
            state = state | _from_the_data(config, checkpoint.record.data_checksum, say)
    kept = ("blocks.", "head.", MODEL, INPUT, OUTPUT)
    return {key.removeprefix(MODEL): each for key, each in state.items() if key.startswith(kept)}


def _from_the_data(
    config: Config, checksum: int | None, say: Callable[[str], None]
) -> dict[str, NDArray[Any]]:
    try:
        data = load_dataset(config, say)
        if checksum not in (None, data.checksum):
            raise changed_input("data", config.data)
    except InputError as error:
        say(f"The scaling of the inputs is not known without the data. {error}")
        return {}
    return input_arrays(data)


def image_in_file(session: Session, config: Config) -> tuple[tuple[int, int, int], bool] | None:
    """An image's shape before --grid, and whether it is a row of a table.

    None if the data is not at hand, or its images differ in size.
    """
    if config.data in NAMED_DATA:
        shape = _NAMED_SHAPES.get(config.data)
        return (shape, False) if shape else None
    with suppress(InputError):
        if (stored := session.inputs.get("data")) and stored.checksum:
            checked_inputs({"data": stored}, session.config)
        source = read_path(Path(config.data), replace(config, grid=None))
        return source.shape, bool(source.label)
    return None
