"""What `critlab probe` measures: a model named on the command line, and inputs that fit it."""

import importlib.util
import math
import operator
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from critlab.config import Config, make_config
from critlab.data import load_dataset
from critlab.errors import InputError, describe_failure
from critlab.models import framework_of
from critlab.models.interface import Choices
from critlab.models.keras.file import load_keras
from critlab.models.model import ModelFailure, OwnModel
from critlab.session.records import Session, Snapshot

Shape = tuple[int, ...]
_OWN_SIZE = {"grid": None, "n_train": None, "n_test": None, "split": "own"}


def load_model(name: str) -> tuple[Any, Any]:
    """The model, and the inputs that came with it or None."""
    path = Path(name).expanduser()
    if not (named := re.fullmatch(r"(.+):([\w.]+)", name)) or path.is_file():
        if path.suffix.lower() != ".keras":
            raise InputError(
                f"MODEL is a .keras file or package.module:function, not {name!r}. Other model"
                " files can run code when opened: load yours in a function, and name that."
            )
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        return load_keras(path), None
    module, attribute = named.groups()
    try:
        made = operator.attrgetter(attribute)(import_users_module(module))
        made = made() if callable(made) and not framework_of(made) else made
    except SystemExit:
        raise InputError(
            f"{module} tried to end the program, as a script that reads its arguments does. Put"
            ' that part under `if __name__ == "__main__":`.'
        ) from None
    except Exception as error:
        raise InputError(
            f"Cannot get a model from {name} ({describe_failure(error)}). Name a function that"
            " takes no arguments and returns the model, or (model, inputs)."
        ) from None
    has_inputs = isinstance(made, tuple) and len(made) == 2 and not callable(made[1])
    return made if has_inputs else (made, None)


def import_users_module(module: str) -> ModuleType:
    """A file is loaded by its path, since another module may have its name."""
    file = Path(module).expanduser().absolute()
    if (folder := str(file.parent if file.suffix == ".py" else Path.cwd())) not in sys.path[:1]:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()
    if file.suffix != ".py":
        return importlib.import_module(module)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec, "every .py file has one"
    loaded = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, loaded)
    # Not by its loader, whose cache misses an edit of the same length within the same second.
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(loaded))
    return loaded


def measure_on_data(
    model: Any, options: Mapping[str, Any], choices: Choices, announce: Callable[[str], None]
) -> tuple[Snapshot, Session]:
    """On the test inputs of the data that `options` name, in the first layout that fits."""
    declared, tried, failures = _declared_shape(model), [], []
    as_stored = _scales_its_inputs(model) and "standardize" not in options
    channels_first = _takes_channels_first(model)
    for config in _configs(options, declared, channels_first):
        try:
            images, notes = _test_inputs(config, declared, as_stored, announce)
        except InputError as error:
            failures.append(error)
            continue
        for inputs in _layouts(images, declared, channels_first):
            tried.append(_spelt(inputs.shape[1:]))
            try:
                snapshot, session = OwnModel(model, inputs, choices).snapshot()
            except ModelFailure as error:
                failures.append(error)
                continue
            scaled = "standardised" if config.standardize else "not standardised"
            scaled = "as they are stored, since the model scales them" if as_stored else scaled
            session.config["data"] = config.data
            session.notes += [f"The inputs are {config.data}, {tried[-1]}, {scaled}.", *notes]
            return snapshot, session
    if not failures:
        cause = f"it takes {_spelt(declared or ())}"
    elif isinstance(failures[0], ModelFailure):
        cause = f"tried as {', '.join(tried)}; {failures[0].said}"
    else:
        raise failures[0]
    raise InputError(
        f"The model does not accept {make_config(options).data} ({cause}). Choose other --data or"
        " another --grid, or name a function that returns (model, inputs)."
    )


def _spelt(shape: Shape) -> str:
    return " x ".join(map(str, shape))


def _declared_shape(model: Any) -> Shape | None:
    inputs = getattr(model, "inputs", None) if framework_of(model) == "keras" else None
    if inputs and len(inputs) == 1 and None not in inputs[0].shape[1:]:
        return tuple(inputs[0].shape[1:])
    return None


def _takes_channels_first(model: Any) -> bool:
    if framework_of(model) != "keras":
        return framework_of(model) == "torch"
    from critlab.models.keras.flow import has_channels_first

    return has_channels_first(model)


def _scales_its_inputs(model: Any) -> bool:
    """Whether a Keras model rescales before its first weights, as an export of critlab's does."""
    layers = getattr(model, "layers", ()) if framework_of(model) == "keras" else ()
    before_weights = takewhile(lambda layer: not layer.trainable_weights, layers)
    return any(type(layer).__name__ in ("Rescaling", "Normalization") for layer in before_weights)


def _configs(
    options: Mapping[str, Any], declared: Shape | None, channels_first: bool
) -> Iterator[Config]:
    """The data as a run has it, and at its own size: a model is more often made for the latter."""
    as_run, sides = make_config(options), (declared or ())[1 if channels_first else 0 :]
    if "grid" in options:
        yield as_run
    elif len(sides) > 1 and sides[0] == sides[1]:
        yield from dict.fromkeys([make_config(options, {"grid": sides[0]}), as_run])
    else:
        own_size = make_config(_OWN_SIZE, options)
        fits_run = declared and as_run.grid and math.prod(declared) == as_run.grid**2
        yield from dict.fromkeys([own_size] * ("data" in options and not fits_run) + [as_run])


def _test_inputs(
    config: Config, declared: Shape | None, as_stored: bool, announce: Callable[[str], None]
) -> tuple[Any, tuple[str, ...]]:
    if config.data == "noise" and declared:
        shape = (config.probe_inputs, *declared)
        return np.random.default_rng(config.seed).standard_normal(shape, np.float32), ()
    dataset = load_dataset(config, announce)
    inputs = dataset.x_test[: config.probe_inputs]
    if as_stored:
        inputs = (inputs * dataset.scaling.scale + dataset.scaling.offset).astype(np.float32)
    return inputs, dataset.notes


def _layouts(images: Any, declared: Shape | None, channels_first: bool) -> list[Any]:
    """From (samples, height, width, channels)."""
    count, shape = len(images), images.shape[1:]
    if declared:
        if (channels_first or declared != shape) and declared == (shape[-1], *shape[:-1]):
            return [np.moveaxis(images, -1, 1)]
        return [images.reshape(count, *declared)] if math.prod(declared) == math.prod(shape) else []
    shaped = images.transpose(0, 3, 1, 2) if channels_first else images
    flat = shaped.reshape(count, -1)
    return [flat] if images.shape[1:3] == (1, 1) else [shaped, flat]
