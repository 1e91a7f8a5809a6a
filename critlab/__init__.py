"""Tells whether a neural network is ordered, critical or chaotic, layer by layer."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name is imported on first use, so that `import critlab` costs nothing.
_LAZY = {
    "InputError": "critlab.errors",
    "CritlabError": "critlab.errors",
    "TrainingFault": "critlab.errors",
    "Session": "critlab.session.records",
    "Snapshot": "critlab.session.records",
    "load": "critlab.api.built_in",
    "run": "critlab.api.built_in",
    "sweep": "critlab.api.sweep",
    "Sweep": "critlab.api.sweep",
    "readout": "critlab.api.readout",
    "keras": "critlab.keras",
    "lightning": "critlab.lightning",
    "transformers": "critlab.transformers",
    "check": "critlab.api.check",
    "probe": "critlab.api.user_models",
    "tune": "critlab.api.user_models",
    "watch": "critlab.api.user_models",
}

if TYPE_CHECKING:
    from critlab import keras as keras
    from critlab import lightning as lightning
    from critlab import transformers as transformers
    from critlab.api.built_in import load as load
    from critlab.api.built_in import run as run
    from critlab.api.check import check as check
    from critlab.api.readout import readout as readout
    from critlab.api.sweep import Sweep as Sweep
    from critlab.api.sweep import sweep as sweep
    from critlab.api.user_models import probe as probe
    from critlab.api.user_models import tune as tune
    from critlab.api.user_models import watch as watch
    from critlab.errors import CritlabError as CritlabError
    from critlab.errors import InputError as InputError
    from critlab.errors import TrainingFault as TrainingFault
    from critlab.session.records import Session as Session
    from critlab.session.records import Snapshot as Snapshot
else:
    # The callbacks' modules need their trainers installed.
    __all__ = [name for name, module in _LAZY.items() if module != f"critlab.{name}"]

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'critlab' has no attribute {name!r}")
        module = importlib.import_module(_LAZY[name])
        return module if module.__name__ == f"critlab.{name}" else getattr(module, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
