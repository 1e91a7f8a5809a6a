"""Keras as the command line uses it: imported quietly, and loading only what is safe."""

import importlib
import importlib.util
import os
import sys
import zipfile
from pathlib import Path
from typing import Any

from critlab.errors import InputError

_SAFE_KERAS = (3, 14)  # as in pyproject.toml, which binds only those who install the extra


def import_keras() -> Any:
    """On TensorFlow, without the notices that its C++ prints while it starts."""
    if not all(map(importlib.util.find_spec, ("keras", "tensorflow"))):
        raise InputError("Keras files need the `keras` extra: pip install keras tensorflow")
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        keras = importlib.import_module("keras")
        keras.ops.zeros(1)  # devices are looked for at the first operation
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    return keras


def load_keras(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a .keras file, or is cut off: save the model again.")
    keras = import_keras()
    if tuple(map(int, keras.__version__.split(".")[:2])) < _SAFE_KERAS:
        raise InputError(
            f"Keras {keras.__version__} can run code from a file even in safe mode: "
            f"pip install --upgrade keras. Or, if you trust {path}, load it in a function and use"
            " `critlab probe module:function`."
        )
    try:
        return keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except Exception as error:
        said = " ".join(str(error).split())
        if "safe_mode" in said or "Lambda" in said:
            cause = "it holds Python code (a Lambda layer), which critlab does not run from a file"
        elif "Could not locate" in said:
            missing = said.rpartition("Could not locate")[2].partition(".")[0]
            cause = f"it needs your own{missing}"
        else:
            raise InputError(f"Cannot load {path} ({said[:200]}): save the model again.") from None
        raise InputError(
            f"Cannot load {path}: {cause}. If you trust it, load it in a function and use"
            " `critlab probe module:function`."
        ) from None
